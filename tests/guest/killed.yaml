name: killed
partitionsPerTopic: 128
messageSize: 1000
producerRate: 100
consumerMode: assigned
warmup: 0s
duration: 4s
events:
  - {at: 50%, kill: {broker: 1}}
  - {at: 60%, restart: {broker: 1}}

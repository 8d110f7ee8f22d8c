name: steady
partitionsPerTopic: 128
messageSize: 1000
producerRate: 100
consumerMode: assigned
warmup: 0s
duration: 4s

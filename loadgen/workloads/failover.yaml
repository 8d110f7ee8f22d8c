# A broker dies, comes back, catches up and gets its partitions again. Use three brokers.
name: Failover
topics: 1
partitionsPerTopic: 24
replicationFactor: 3
keyDistributor: KEY_ROUND_ROBIN
messageSize: 1024
producersPerTopic: 1
subscriptionsPerTopic: 1
consumerPerSubscription: 2
producerRate: 2000
warmup: 30s
duration: 90s
events:
  - {at: 20%, kill: {broker: 1}}
  - {at: 45%, restart: {broker: 1}}
  - {at: 80%, elect: {}}

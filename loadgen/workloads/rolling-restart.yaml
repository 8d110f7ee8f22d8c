# Each broker is restarted in turn, and gets its partitions back. Use three brokers.
name: Rolling restart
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
duration: 60s
events:
  - {at: 25%, rolling_restart: {}}

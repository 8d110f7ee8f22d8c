# Three replicas under an even load. Use --launch kring:3 or --launch kafka:3.
name: Steady replication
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

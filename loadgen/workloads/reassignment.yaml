# A third of the partitions get a new replica and a new leader, under a throttle.
# Two replicas on three brokers leave each partition a broker to move to.
name: Reassignment
topics: 1
partitionsPerTopic: 24
replicationFactor: 2
keyDistributor: KEY_ROUND_ROBIN
messageSize: 1024
producersPerTopic: 1
subscriptionsPerTopic: 1
consumerPerSubscription: 2
producerRate: 2000
warmup: 30s
duration: 60s
events:
  - {at: 33%, reassign: {share: 0.33, throttle: 2MB}}

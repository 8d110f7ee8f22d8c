# Consumers join and leave a group while it reads.
name: Group churn
topics: 1
partitionsPerTopic: 24
keyDistributor: KEY_ROUND_ROBIN
messageSize: 1024
producersPerTopic: 1
subscriptionsPerTopic: 1
consumerPerSubscription: 3
producerRate: 2000
warmup: 30s
duration: 60s
events:
  - {at: 20%, join: {consumers: 2}}
  - {at: 40%, leave: {consumers: 3}}
  - {at: 60%, join: {consumers: 1}}

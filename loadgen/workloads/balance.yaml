# The balancer levels a cluster whose replicas are spread evenly and whose traffic is not.
# Use --launch kring:4. The result has each broker's ingress before and after.
name: Balance
skew: {brokers: 4, topics: 95, partitions: 803, imbalance: 37%, seed: 1}
messageSize: 1024
consumerMode: assigned
producerRate: 2000
warmup: 20s
duration: 50s
events:
  - {at: 40%, balance: {throttle: 10MB}}

# What one core of the generator can produce and verify. Add --rate 5000 to see its own lateness.
name: A million records a second
messageSize: 100
producerRate: 1000000
warmup: 2s
duration: 10s

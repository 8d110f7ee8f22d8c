"""Produces slowly until it is killed, so that librdkafka has metrics to push.

Usage: pusher.py BOOTSTRAP TOPIC
"""

import sys
import time

from confluent_kafka import Producer

producer = Producer({"bootstrap.servers": sys.argv[1], "client.id": "pusher"})
while True:
    producer.produce(sys.argv[2], b"a")
    producer.poll(0)
    time.sleep(0.05)

"""The topics, and what else a seed decides about its cluster."""

from random import Random
from typing import NamedTuple

PLAIN, TRANSACTIONAL, COPIES = TOPICS = ("plain", "transactional", "copies")
INTERNAL_TOPICS = ("__consumer_offsets", "__transaction_state", "__share_group_state")
PARTITIONS_PER_TOPIC = 3
REPLICAS = 3
MIN_INSYNC_REPLICAS = 2
DELIVERY_LIMIT = 10
QUORUM, ZOOKEEPER = STORES = ("quorum", "zookeeper")


def partitions_of(*topics: str) -> list[str]:
    return [f"{topic}-{index}" for topic in topics for index in range(PARTITIONS_PER_TOPIC)]


def topic_and_index(partition: str) -> tuple[str, int]:
    topic, _, index = partition.rpartition("-")
    return topic, int(index)


class Shape(NamedTuple):
    brokers: int
    # With flush.messages=1.
    is_synced: bool
    rebalancing: str
    shards: int
    segment_bytes: int
    store: str
    # The first three brokers are the quorum's voters too.
    is_combined: bool

    @staticmethod
    def of(seed: int, store: str | None = None) -> "Shape":
        """Any 18 seeds in a row have every combination of the first three. The stores take turns unless told."""
        store = store or STORES[(seed + seed // 2) % 2]
        random = Random(f"shape {seed}")
        return Shape(
            brokers=3 + seed % 3,
            is_synced=seed % 2 == 1,
            rebalancing=("eager", "cooperative", "consumer")[(seed + seed // 6) % 3],
            shards=random.choice((1, 2)),
            segment_bytes=random.choice((32 << 10, 256 << 10, 1 << 30)),
            store=store,
            is_combined=store == QUORUM and seed // 2 % 2 == 0,
        )

    def __str__(self) -> str:
        flushing = "flush.messages=1" if self.is_synced else "no flushing"
        store = "ZooKeeper" if self.store == ZOOKEEPER else "combined" if self.is_combined else "separate controllers"
        return f"{self.brokers} brokers, {store}, {flushing}, {self.rebalancing} rebalancing"

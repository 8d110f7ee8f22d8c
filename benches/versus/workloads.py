"""What each scenario offers, as the fields of kring-loadgen's workload and driver files."""

import json
import shlex
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

Fields = dict[str, object]
FLAT_OUT = 10_000_000
SMALL_BYTES, RECORD_BYTES, BATCH_BYTES = 100, 1024, 131_072
# A batch of one small record.
SMALL_BATCH_BYTES = 170
FREEZE_SECONDS = 12
BIG_TOPIC_PARTITIONS = 5000
RETENTION_SECONDS = 10
# Of a topic with many replicas, about this many roll in a second.
ROLLS_PER_SECOND = 4


@dataclass(frozen=True)
class Load:
    """Payloads are random, and so incompressible."""

    rate: float
    seconds: float
    workload: Fields
    producer: Fields
    warmup: float = 2.0
    clients: Fields = field(default_factory=dict)
    consumer: Fields = field(default_factory=dict)
    topic: Fields = field(default_factory=dict)
    # Settings without which launched brokers cannot take it.
    brokers: Fields = field(default_factory=dict)

    def having(self, **fields: object) -> "Load":
        return replace(self, workload=self.workload | fields)

    def count(self, name: str) -> int:
        return int(str(self.workload.get(name, 1)))

    def expiring(self, after_seconds: float = RETENTION_SECONDS) -> "Load":
        """The jitter spreads the rolls evenly from the start, so that a short run has its share of them."""
        replicas = self.count("partitionsPerTopic") * self.count("replicationFactor")
        age_ms = round(1000 * max(after_seconds, replicas / ROLLS_PER_SECOND))
        rules = {"segment.ms": age_ms, "segment.jitter.ms": age_ms, "retention.ms": round(1000 * after_seconds)}
        return replace(self, topic=self.topic | rules)

    def write(self, name: str, stem: Path) -> list[str]:
        """Gives the arguments that name the two files. JSON is YAML too."""
        times = {"warmup": duration(self.warmup), "duration": duration(self.seconds)}
        # Lateness is part of every latency here, so a little of it cannot flatter a broker.
        workload = {
            "name": name,
            "producerRate": round(self.rate, 3),
            "latenessLimit": "20ms",
            **times,
            **self.workload,
        }
        driver = {
            "name": "benches",
            "topicConfig": self.topic,
            "commonConfig": self.clients,
            "producerConfig": {"acks": "all", **self.producer},
            "consumerConfig": {"auto.offset.reset": "earliest", **self.consumer},
        }
        Path(f"{stem}.yaml").write_text(json.dumps(workload, indent=1))
        Path(f"{stem}.driver.yaml").write_text(json.dumps(driver, indent=1))
        return [f"{stem}.yaml", f"--driver={stem}.driver.yaml"]


def duration(seconds: float) -> str:
    return f"{round(seconds * 1000)}ms"


def request_bytes(small_batches: int) -> int:
    """Room for these and no more. As in Java, a record needs room for the largest header that it could have."""
    return round((small_batches + 0.5) * SMALL_BATCH_BYTES)


def trickle(like: Load | None) -> Load:
    """One record, for which a cluster is launched."""
    load = Load(10, 0.1, {"messageSize": SMALL_BYTES, "consumerMode": "assigned"}, {"enable.idempotence": False}, 0)
    return replace(load, clients=like.clients, brokers=like.brokers) if like else load


def shape(seconds: float, replicas: int, partitions: int, producers: int, batches: int) -> Load:
    """A closed loop without a consumer: each connection has one request of `batches` small batches in flight."""
    workload: Fields = {
        "messageSize": SMALL_BYTES,
        "partitionsPerTopic": partitions,
        "partitionDistributor": "UNIFORM",
        "producersPerTopic": producers,
        "consumerPerSubscription": 0,
        "replicationFactor": replicas,
        "probe": replicas > 1,
    }
    producer: Fields = {
        "enable.idempotence": False,
        "max.in.flight.requests.per.connection": 1,
        "batch.size": 0,
        "linger.ms": 0,
        "max.request.size": request_bytes(batches),
        # A lone batch is made when the last is acknowledged. Many must wait, or requests would not be full.
        "buffer.memory": request_bytes(1) if batches == 1 else request_bytes(20 * batches),
    }
    load = Load(FLAT_OUT, seconds, workload, producer, topic={"min.insync.replicas": min(2, replicas)})
    # Many partitions get only kilobytes each. After a stall a short retention would empty them all, and measure that.
    return load.expiring() if batches == 1 else load


def syncing(load: Load) -> Load:
    return replace(load, topic=load.topic | {"flush.messages": 1})


def tailing(rate: float, seconds: float, partitions: int = 16, producers: int = 16) -> Load:
    workload: Fields = {
        "messageSize": SMALL_BYTES,
        "partitionsPerTopic": partitions,
        "partitionDistributor": "UNIFORM",
        "producersPerTopic": producers,
        "consumerMode": "assigned",
        "replicationFactor": 1,
        "probe": True,
    }
    # A request has room for one batch, and a batch for one record.
    producer: Fields = {"batch.size": 0, "linger.ms": 0, "max.request.size": request_bytes(1)}
    if rate == FLAT_OUT:
        # Enough for the five requests in flight. More would only have to be drained at the end.
        producer["buffer.memory"] = 8 * SMALL_BATCH_BYTES
    return Load(rate, seconds, workload, producer).expiring()


def bulk(rate: float, seconds: float) -> Load:
    workload: Fields = {"messageSize": RECORD_BYTES, "consumerMode": "assigned", "replicationFactor": 1}
    return Load(
        rate,
        seconds,
        workload,
        {"batch.size": BATCH_BYTES, "linger.ms": 1000},
        # Fresh page cache costs more than what retention has just freed, so deletion begins in the warm-up.
        warmup=seconds / 3,
        # The kernel sizes them.
        clients={"send.buffer.bytes": -1, "receive.buffer.bytes": -1},
        topic={"segment.bytes": 256 << 20, "retention.bytes": 512 << 20},
    )


def replicated(rate: float, seconds: float) -> Load:
    workload: Fields = {
        "messageSize": RECORD_BYTES,
        "partitionsPerTopic": 100,
        "replicationFactor": 3,
        "probe": True,
        "producersPerTopic": 4,
        "consumerPerSubscription": 4,
    }
    producer: Fields = {"batch.size": BATCH_BYTES, "linger.ms": 1}
    if rate == FLAT_OUT:
        # The default of 32 MiB would add many seconds of draining to each run.
        producer["buffer.memory"] = 8 << 20
    # A commit after every poll would be more requests than the load itself.
    consumer: Fields = {"enable.auto.commit": True}
    return Load(rate, seconds, workload, producer, 3, consumer=consumer, topic={"min.insync.replicas": 2}).expiring()


def shared(rate: float, seconds: float) -> Load:
    """A queue: each record is sent at once, and accepted with its consumer's next fetch."""
    load = replicated(rate, seconds).having(
        partitionsPerTopic=4,
        partitionDistributor="UNIFORM",
        producersPerTopic=1,
        consumerPerSubscription=16,
        consumerMode="share",
    )
    return replace(load, producer={"linger.ms": 0}, consumer={}).expiring()


def keyed(seconds: float) -> Load:
    load = replicated(FLAT_OUT, seconds).having(
        producersPerTopic=50, partitionsPerTopic=1000, keyDistributor="RANDOM_NANO", keyCount=100_000
    )
    producer = load.producer | {"compression.type": "lz4", "buffer.memory": 1 << 20}
    # Any sooner, and Kafka would delete records that its consumers have not read yet.
    return replace(load, producer=producer, warmup=seconds / 4).expiring(2 * RETENTION_SECONDS)


def backlog(rate: float, seconds: float, evict: bool) -> Load:
    """It grows for half of the time. The other half follows the drain."""
    gibibytes = seconds / 2 * rate * RECORD_BYTES / 2**30
    load = replicated(rate, seconds / 2).having(consumerBacklogSizeGB=gibibytes, evictBacklog=evict)
    # Replies of the default 50 MiB would stall the generator's own producers.
    consumer = load.consumer | {"fetch.max.bytes": BATCH_BYTES}
    return replace(load, consumer=consumer).expiring(max(RETENTION_SECONDS, 0.8 * seconds))


def rebalance(rate: float, seconds: float) -> Load:
    """One replica of each partition is copied anew. Live traffic takes up to a third of the throttle."""
    move = {"share": 1, "leaders": 0.33, "throttle": round(2 * rate * RECORD_BYTES)}
    return replicated(rate, seconds).having(events=[{"at": "40%", "reassign": move}])


def unthrottled(load: Load) -> Load:
    return load.having(events=[{"at": "40%", "reassign": {"share": 1, "leaders": 0.33}}])


def rolling_restart(rate: float, seconds: float) -> Load:
    """Leadership returns to each broker before the next stops."""
    events: list[Fields] = []
    for broker in (1, 2, 3):
        events += [
            {"at": f"{broker * 22}%", "restart": {"broker": broker}},
            {"at": f"{broker * 22 + 16}%", "elect": {}},
        ]
    return replicated(rate, 2 * seconds).having(events=events)


def balancing(rate: float, seconds: float) -> Load:
    """The replicas are spread evenly over the brokers, and the traffic is not."""
    workload: Fields = {
        "skew": {"brokers": 3, "topics": 30, "partitions": 300, "imbalance": "30%", "seed": 1},
        "messageSize": RECORD_BYTES,
        "consumerMode": "assigned",
        "events": [{"at": "40%", "balance": {}}],
    }
    return Load(rate, seconds, workload, {"linger.ms": 0}, warmup=20)


def beside_big_topic(rate: float, seconds: float) -> Load:
    command = f"cd {shlex.quote(str(Path(__file__).parents[1]))} && {shlex.quote(sys.executable)} -m versus.big_topic"
    events = [
        {"at": "20%", "exec": f"{command} create {BIG_TOPIC_PARTITIONS}"},
        {"at": "70%", "exec": f"{command} delete"},
    ]
    return replicated(rate, 2 * seconds).having(events=events)


def lingering(load: Load) -> Load:
    """At a linger of 1 ms the requests alone fill the CPU of three JVMs, however few records they carry."""
    return replace(load, producer=load.producer | {"linger.ms": 20})


def throttled_move(rate: float, seconds: float, throttle: int) -> Load:
    """One partition's second replica goes to the third broker."""
    workload: Fields = {"messageSize": RECORD_BYTES, "replicationFactor": 2, "consumerMode": "assigned"}
    events = [{"at": "70%", "reassign": {"share": 1, "leaders": 0, "throttle": throttle}}]
    return Load(rate, seconds, workload | {"events": events}, {"linger.ms": 20})


def failover(rate: float, seconds: float, partitions: int, fault: Fields) -> Load:
    """Records go to every partition, and the clients notice a new leader far sooner than by default."""
    load = replicated(rate, seconds).having(
        partitionsPerTopic=partitions,
        partitionDistributor="UNIFORM",
        consumerMode="assigned",
        events=[{"at": "20%", **fault}],
    )
    return replace(
        load,
        clients={"request.timeout.ms": 1000, "metadata.max.age.ms": 250, "retry.backoff.ms": 10},
        producer=load.producer | {"retry.backoff.max.ms": 100},
    ).expiring(2 * RETENTION_SECONDS)

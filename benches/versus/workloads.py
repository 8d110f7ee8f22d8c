"""What each scenario offers, as the fields of kring-loadgen's workload and driver files."""

from dataclasses import dataclass, field, replace

Fields = dict[str, object]
SMALL_BYTES, RECORD_BYTES, BATCH_BYTES = 100, 1024, 131_072
FREEZE_SECONDS = 8


@dataclass(frozen=True)
class Load:
    """Payloads are random, and so incompressible."""

    rate: float
    seconds: float
    workload: Fields
    producer: Fields
    warmup: float = 1.0
    clients: Fields = field(default_factory=dict)
    consumer: Fields = field(default_factory=dict)
    topic: Fields = field(default_factory=dict)
    # Settings without which launched brokers cannot take it.
    brokers: Fields = field(default_factory=dict)

    def having(self, **fields: object) -> "Load":
        return replace(self, workload=self.workload | fields)

    def workload_file(self, name: str) -> Fields:
        times = {"warmup": duration(self.warmup), "duration": duration(self.seconds)}
        return {"name": name, "producerRate": round(self.rate, 3), **times, **self.workload}

    def driver_file(self) -> Fields:
        return {
            "name": "versus-kafka",
            "topicConfig": self.topic,
            "commonConfig": self.clients,
            "producerConfig": {"acks": "all", **self.producer},
            "consumerConfig": {"auto.offset.reset": "earliest", **self.consumer},
        }


def duration(seconds: float) -> str:
    return f"{round(seconds * 1000)}ms"


def small(rate: float, seconds: float, partitions: int = 16, producers: int = 16) -> Load:
    workload: Fields = {
        "messageSize": SMALL_BYTES,
        "partitionsPerTopic": partitions,
        "partitionDistributor": "UNIFORM",
        "producersPerTopic": producers,
        "replicationFactor": 1,
    }
    # A request has room for one batch, and a batch for one record.
    return Load(rate, seconds, workload, {"batch.size": 0, "linger.ms": 0, "max.request.size": 300})


def bulk(rate: float, seconds: float) -> Load:
    return Load(
        rate,
        seconds,
        {"messageSize": RECORD_BYTES, "replicationFactor": 1, "latenessLimit": "50ms"},
        {"batch.size": BATCH_BYTES, "linger.ms": 1000},
        # The kernel sizes them, as it does for the floor.
        clients={"send.buffer.bytes": -1, "receive.buffer.bytes": -1},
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
    return Load(rate, seconds, workload, producer, warmup=1.5, topic={"min.insync.replicas": 2})


def sync(rate: float, seconds: float) -> Load:
    load = replicated(rate, seconds)
    return replace(load, topic=load.topic | {"flush.messages": 1})


def keyed(rate: float, seconds: float) -> Load:
    load = replicated(rate, seconds).having(
        producersPerTopic=50, partitionsPerTopic=1000, keyDistributor="RANDOM_NANO", keyCount=100_000
    )
    # With the jitter about 25 replicas roll each second from the start, and are deleted 20 s later.
    # Any sooner, and Kafka would delete records that its consumers have not read yet.
    retention = {"segment.ms": 120_000, "segment.jitter.ms": 120_000, "retention.ms": 20_000}
    return replace(load, warmup=21, producer=load.producer | {"compression.type": "lz4"}, topic=load.topic | retention)


def searching(load: Load, p99_ms: int, precision: float, is_near: bool) -> Load:
    search = {"p99": f"{p99_ms}ms", "precision": precision, "stride": min(2, 1 + 0.9 * precision) if is_near else 2}
    return load.having(search=search)


def backlog(rate: float, seconds: float, evict: bool) -> Load:
    gibibytes = 3 * seconds * rate * RECORD_BYTES / 2**30
    load = replicated(rate, seconds).having(consumerBacklogSizeGB=gibibytes, evictBacklog=evict, latenessLimit="50ms")
    # Replies of the default 50 MiB would stall the generator's own producers.
    return replace(load, consumer={"fetch.max.bytes": BATCH_BYTES})


def rebalance(rate: float, seconds: float) -> Load:
    """One replica of each partition is copied anew. Live traffic takes up to 2/3 of the throttle."""
    move = {"share": 1, "leaders": 0.33, "throttle": round(rate * RECORD_BYTES)}
    return replicated(rate, 1.25 * seconds).having(events=[{"at": duration(seconds), "reassign": move}])


def failover(rate: float, fault: Fields) -> Load:
    """Every partition always has a record waiting, and the clients soon notice a new leader."""
    load = replicated(rate, 2).having(
        partitionDistributor="UNIFORM", consumerMode="assigned", latenessLimit="50ms", events=[{"at": "1s", **fault}]
    )
    return replace(
        load,
        clients={"request.timeout.ms": 2000, "metadata.max.age.ms": 250},
        producer=load.producer | {"retry.backoff.max.ms": 100},
    )

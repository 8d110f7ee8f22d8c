"""The brokers and their quorum: kring with its controllers or ZooKeeper, or Apache Kafka with its controllers."""

import os
import signal
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from random import Random

from versus.programs import PEERS, PROJECT

from .disks import Folder
from .network import Host, Network
from .shape import DELIVERY_LIMIT, MIN_INSYNC_REPLICAS, PARTITIONS_PER_TOPIC, REPLICAS, Shape
from .system import Process, run

BROKER_PORT, CONTROLLER_PORT = 9092, 9093
QUORUM_SIZE = 3
SESSION_SECONDS = 2
# A server that starts during a fault waits it out.
START_PATIENCE_MS = 600_000
# What a stop by SIGTERM may end with: before the handler is installed, kring's status, and a JVM's.
STOPPED = (-signal.SIGTERM, 0, 128 + signal.SIGTERM)

# Short timeouts, so that a fault of a few seconds runs its whole course.
COMMON_SETTINGS = {
    "auto.create.topics.enable": "false",
    "min.insync.replicas": MIN_INSYNC_REPLICAS,
    "broker.session.timeout.ms": SESSION_SECONDS * 1000,
    "broker.heartbeat.interval.ms": 400,
    "replica.lag.time.max.ms": 2500,
    "replica.socket.timeout.ms": 3000,
    "replica.fetch.backoff.ms": 200,
    "leader.imbalance.check.interval.seconds": 20,
    "log.cleaner.backoff.ms": 2000,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "offsets.topic.num.partitions": PARTITIONS_PER_TOPIC,
    "offsets.topic.replication.factor": REPLICAS,
    "transaction.state.log.num.partitions": PARTITIONS_PER_TOPIC,
    "transaction.state.log.replication.factor": REPLICAS,
    "transaction.state.log.min.isr": MIN_INSYNC_REPLICAS,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.consumer.min.session.timeout.ms": 4000,
    "group.consumer.session.timeout.ms": 4000,
    "group.consumer.min.heartbeat.interval.ms": 500,
    "group.consumer.heartbeat.interval.ms": 500,
    "share.coordinator.state.topic.num.partitions": PARTITIONS_PER_TOPIC,
    "share.coordinator.state.topic.replication.factor": REPLICAS,
    "share.coordinator.state.topic.min.isr": MIN_INSYNC_REPLICAS,
    "group.share.min.session.timeout.ms": 4000,
    "group.share.session.timeout.ms": 4000,
    "group.share.min.heartbeat.interval.ms": 500,
    "group.share.heartbeat.interval.ms": 500,
    "group.share.min.record.lock.duration.ms": 3000,
    "group.share.record.lock.duration.ms": 3000,
    "group.share.delivery.count.limit": DELIVERY_LIMIT,
}


def write_properties(path: Path, settings: Mapping[str, object]) -> Path:
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


class Server(Process):
    def __init__(self, host: Host, command: Sequence[object], directory: Path) -> None:
        super().__init__(host.name, [*host.entrance, *command], directory / f"{host.name}.log")
        self.host = host


class Broker(Server):
    def __init__(self, number: int, host: Host, command: Sequence[object], directory: Path, disk: Folder) -> None:
        super().__init__(host, command, directory)
        self.number = number
        self.disk = disk
        self.boot()

    def boot(self) -> None:
        self.environment = {"KRING_BOOT_ID": str(uuid.uuid4())}

    def lose_power(self) -> None:
        self.kill()
        self.disk.lose_power()
        self.boot()


class Cluster:
    """Settings and logs go to `directory`, and all data to `scratch`."""

    least_segment_bytes = 0

    def __init__(self, shape: Shape, directory: Path, scratch: Path, make_disk: Callable[[Path], Folder]) -> None:
        self.shape = shape
        self.directory = directory
        self.scratch = scratch
        self.network = Network(scratch)
        broker_hosts = [self.network.add_host(f"broker-{number}") for number in range(shape.brokers)]
        apart = [self.network.add_host(f"quorum-{number}") for number in range(0 if shape.is_combined else QUORUM_SIZE)]
        self.quorum_hosts = apart or broker_hosts[:QUORUM_SIZE]
        self.first_controller_id = 100 if apart else 0
        members = [Server(host, self.prepare_member(number, host), directory) for number, host in enumerate(apart)]
        self.brokers: list[Broker] = []
        for number, host in enumerate(broker_hosts):
            disk = make_disk(scratch / host.name)
            settings = self.broker_settings(number, host) | {"log.dirs": disk.data}
            command = self.broker_command(write_properties(directory / f"{host.name}.properties", settings))
            self.brokers.append(Broker(number, host, command, directory, disk))
            self.format(self.brokers[-1])
        self.quorum: Sequence[Server] = members or self.brokers[:QUORUM_SIZE]
        self.servers = [*members, *self.brokers]
        self.addresses = [(broker.host.address, BROKER_PORT) for broker in self.brokers]
        self.bootstrap = ",".join(f"{address}:{port}" for address, port in self.addresses)

    def prepare_member(self, number: int, host: Host) -> list[object]:
        """Writes the files of a member of the quorum, and returns its command."""
        raise NotImplementedError

    def broker_command(self, properties: Path) -> list[object]:
        raise NotImplementedError

    def format(self, broker: Broker) -> None:
        """Makes an empty disk fit for the broker."""

    def broker_settings(self, number: int, host: Host) -> dict[str, object]:
        segment_bytes = max(self.shape.segment_bytes, self.least_segment_bytes)
        return {
            **COMMON_SETTINGS,
            **({"log.flush.interval.messages": 1} if self.shape.is_synced else {}),
            "node.id": number,
            "listeners": f"PLAINTEXT://{host.address}:{BROKER_PORT}",
            "log.segment.bytes": segment_bytes,
            "offsets.topic.segment.bytes": segment_bytes,
            "transaction.state.log.segment.bytes": segment_bytes,
        }

    def java(self, jars: str, *arguments: object) -> list[object]:
        """Several clusters share a small machine, so the optimising compiler and a parallel collector stay off."""
        return [
            *("java", "-Xms32m", "-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"),
            *("-Djava.net.preferIPv4Stack=true", f"-Djdk.net.hosts.file={self.network.names}"),
            f"-Dlog4j2.configurationFile={PROJECT}/tests/peers/log4j2.properties",
            *("-cp", f"{PEERS / jars}/*", *arguments),
        ]

    def crashes(self) -> Iterator[tuple[Server, int]]:
        for server in self.servers:
            status = server.reap()
            if status is not None and not (server.is_stopping and status in STOPPED):
                yield server, status


class Kring(Cluster):
    def __init__(
        self, binary: Path, shape: Shape, directory: Path, scratch: Path, make_disk: Callable[[Path], Folder]
    ) -> None:
        self.binary = binary
        super().__init__(shape, directory, scratch, make_disk)

    def broker_settings(self, number: int, host: Host) -> dict[str, object]:
        # By default the first shards of all brokers would share one CPU.
        cpus = sorted(os.sched_getaffinity(0))
        return super().broker_settings(number, host) | {
            "kring.cpus": ",".join(map(str, Random().sample(cpus, len(cpus)))),
            "kring.shards": self.shape.shards,
            "kring.http.listener": "",
        }

    def broker_command(self, properties: Path) -> list[object]:
        return [self.binary, "serve", properties]


class KringOnQuorum(Kring):
    """Combined nodes list their voters. Separate controllers have only `bootstrap.servers`."""

    def metadata_directory(self, host: Host) -> Path:
        """A broker's is on its disk, and loses power with it."""
        return self.scratch / host.name / "metadata"

    def quorum_settings(self) -> dict[str, object]:
        addresses = [f"{host.address}:{CONTROLLER_PORT}" for host in self.quorum_hosts]
        voters = [f"{number}@{address}" for number, address in enumerate(addresses)]
        key, listed = ("voters", voters) if self.shape.is_combined else ("bootstrap.servers", addresses)
        return {
            "controller.listener.names": "CONTROLLER",
            f"controller.quorum.{key}": ",".join(listed),
            "controller.quorum.fetch.timeout.ms": SESSION_SECONDS * 600,
            "metadata.log.max.record.bytes.between.snapshots": 50_000,
        }

    def prepare_member(self, number: int, host: Host) -> list[object]:
        settings = {
            **COMMON_SETTINGS,
            **self.quorum_settings(),
            "process.roles": "controller",
            "node.id": self.first_controller_id + number,
            "listeners": f"CONTROLLER://{host.address}:{CONTROLLER_PORT}",
            "log.dirs": self.metadata_directory(host),
            "kring.http.listener": "",
        }
        return self.broker_command(write_properties(self.directory / f"{host.name}.properties", settings))

    def broker_settings(self, number: int, host: Host) -> dict[str, object]:
        settings = super().broker_settings(number, host) | self.quorum_settings()
        if host not in self.quorum_hosts:
            return settings | {"process.roles": "broker", "initial.broker.registration.timeout.ms": START_PATIENCE_MS}
        return settings | {
            "process.roles": "broker,controller",
            "listeners": f"{settings['listeners']},CONTROLLER://{host.address}:{CONTROLLER_PORT}",
            "metadata.log.dir": self.metadata_directory(host),
        }


class KringOnZooKeeper(Kring):
    def prepare_member(self, number: int, host: Host) -> list[object]:
        data = self.scratch / host.name
        data.mkdir()
        (data / "myid").write_text(str(number))
        settings = {
            "dataDir": data,
            "clientPortAddress": host.address,
            "clientPort": 2181,
            "admin.enableServer": "false",
            "tickTime": 500,
            "initLimit": 10,
            "syncLimit": 4,
            "preAllocSize": 1024,
            # By default an election backs off for up to a minute.
            "fastleader.maxNotificationInterval": 1000,
            "cnxTimeout": 1000,
            **{f"server.{place}": f"{it.address}:2888:3888" for place, it in enumerate(self.quorum_hosts)},
        }
        properties = write_properties(self.directory / f"{host.name}.properties", settings)
        main_class = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
        return self.java("zookeeper/lib", "-Dzookeeper.jmx.log4j.disable=true", main_class, properties)

    def broker_settings(self, number: int, host: Host) -> dict[str, object]:
        return super().broker_settings(number, host) | {
            "zookeeper.connect": ",".join(f"{member.address}:2181" for member in self.quorum_hosts),
            "zookeeper.session.timeout.ms": 2 * SESSION_SECONDS * 1000,
            "zookeeper.connection.timeout.ms": START_PATIENCE_MS,
        }


class Kafka(Cluster):
    least_segment_bytes = 1 << 20
    cluster_id = "a3JpbmctZmF1bHQtdGVzdA"

    def quorum_settings(self) -> dict[str, object]:
        voters = (
            f"{number}@{it.address}:{CONTROLLER_PORT}"
            for number, it in enumerate(self.quorum_hosts, self.first_controller_id)
        )
        return {
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "num.io.threads": 2,
            "num.network.threads": 1,
        }

    def prepare_member(self, number: int, host: Host) -> list[object]:
        settings = {
            **COMMON_SETTINGS,
            **self.quorum_settings(),
            "process.roles": "controller",
            "node.id": self.first_controller_id + number,
            "listeners": f"CONTROLLER://{host.address}:{CONTROLLER_PORT}",
            "log.dirs": self.scratch / host.name,
        }
        properties = write_properties(self.directory / f"{host.name}.properties", settings)
        run(*self.java("kafka/libs", "kafka.tools.StorageTool", "format", "-t", self.cluster_id, "-c", properties))
        return self.broker_command(properties)

    def broker_settings(self, number: int, host: Host) -> dict[str, object]:
        return {
            **super().broker_settings(number, host),
            **self.quorum_settings(),
            "process.roles": "broker",
            "initial.broker.registration.timeout.ms": START_PATIENCE_MS,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
        }

    def broker_command(self, properties: Path) -> list[object]:
        return self.java("kafka/libs", "kafka.Kafka", properties)

    def format(self, broker: Broker) -> None:
        broker.disk.data.mkdir(exist_ok=True)
        identity = {"version": 1, "cluster.id": self.cluster_id, "node.id": broker.number}
        run("sync", "--file-system", write_properties(broker.disk.data / "meta.properties", identity))

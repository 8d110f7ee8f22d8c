"""Three kring brokers with ZooKeeper, or three Apache Kafka nodes, on loopback."""

import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ClusterMetadata
from confluent_kafka.cimpl import NewTopic

PROJECT = Path(__file__).resolve().parents[2]
PEERS = Path(os.environ.get("KRING_PEERS", PROJECT / "target/peers"))
BROKERS = (0, 1, 2)
PATIENCE_SECONDS = 300


def wait_until(what: str, condition: Callable[[], bool], pause_seconds: float = 0.1) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(pause_seconds)


def java(jars: str, main_class: str, *arguments: object) -> list[str]:
    logging = f"-Dlog4j2.configurationFile={PROJECT}/tests/peers/log4j2.properties"
    return ["java", "-Xmx1g", logging, "-cp", f"{PEERS / jars}/*", main_class, *map(str, arguments)]


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def write_properties(path: Path, settings: dict[str, object]) -> Path:
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


class Cluster:
    """Every setting that is not needed to form the cluster keeps its default. `stack` ends the processes."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self.directory = directory
        self.stack = stack
        ports = free_ports(6)
        self.ports, self.inner_ports = ports[:3], ports[3:]
        self.bootstrap = ",".join(f"127.0.0.1:{port}" for port in self.ports)
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def command(self, broker: int) -> list[str]:
        raise NotImplementedError

    def controller(self) -> int:
        raise NotImplementedError

    def spawn(self, name: str, command: list[str]) -> "subprocess.Popen[bytes]":
        with (self.directory / f"{name}.log").open("ab") as log:
            process = self.stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        self.stack.callback(process.kill)
        return process

    def start(self, *brokers: int) -> None:
        for broker in brokers:
            self.processes[broker] = self.spawn(f"broker-{broker}", self.command(broker))
        wait_until("all brokers are listed", lambda: self.all_show(lambda it: len(it.brokers) == len(BROKERS)))

    def signal(self, broker: int, number: signal.Signals) -> None:
        self.processes[broker].send_signal(number)

    def log_dir(self, broker: int) -> Path:
        return self.directory / f"data-{broker}"

    def admin(self, broker: int = 0) -> AdminClient:
        return AdminClient({"bootstrap.servers": f"127.0.0.1:{self.ports[broker]}", "log_level": 0})

    def metadata(self, broker: int = 0) -> ClusterMetadata:
        return self.admin(broker).list_topics(timeout=5)

    def all_show(self, condition: Callable[[ClusterMetadata], bool]) -> bool:
        for process in self.processes.values():
            if process.poll() is not None:
                raise ChildProcessError(f"{process.args!r} ended with status {process.returncode}")
        try:
            return all(condition(self.metadata(broker)) for broker in BROKERS)
        except KafkaException:
            return False

    def create_topic(self, name: str, assignment: list[list[int]]) -> None:
        admin = self.admin()
        topic = NewTopic(name, len(assignment), replica_assignment=assignment, config={"min.insync.replicas": "2"})
        admin.create_topics([topic], request_timeout=PATIENCE_SECONDS)[name].result()
        self.wait_until_in_sync(name)

    def wait_until_in_sync(self, topic: str) -> None:
        def is_in_sync(metadata: ClusterMetadata) -> bool:
            partitions = metadata.topics[topic].partitions.values() if topic in metadata.topics else []
            return bool(partitions) and all(it.leader >= 0 and len(it.isrs) == len(it.replicas) for it in partitions)

        wait_until(f"all replicas of {topic} are in sync", lambda: self.all_show(is_in_sync))

    def cpu_seconds(self, broker: int) -> float:
        threads = Path(f"/proc/{self.processes[broker].pid}/task").iterdir()
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


class Kring(Cluster):
    def __init__(self, directory: Path, stack: ExitStack, binary: Path) -> None:
        super().__init__(directory, stack)
        self.binary = binary
        settings = {
            "dataDir": directory / "zookeeper",
            "clientPortAddress": "127.0.0.1",
            "clientPort": self.inner_ports[0],
            "admin.enableServer": "false",
        }
        main_class = "org.apache.zookeeper.server.ZooKeeperServerMain"
        self.spawn("zookeeper", java("zookeeper/lib", main_class, write_properties(directory / "zoo.cfg", settings)))
        self.start(*BROKERS)

    def command(self, broker: int) -> list[str]:
        settings = {
            "broker.id": broker,
            "listeners": f"PLAINTEXT://127.0.0.1:{self.ports[broker]}",
            "log.dirs": self.log_dir(broker),
            "zookeeper.connect": f"127.0.0.1:{self.inner_ports[0]}",
            "kring.http.listener": "",
        }
        return [str(self.binary), "serve", str(write_properties(self.directory / f"{broker}.properties", settings))]

    def controller(self) -> int:
        return int(self.metadata().controller_id)


class Kafka(Cluster):
    """Each node is both broker and controller, as each kring is."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        super().__init__(directory, stack)
        for broker in BROKERS:
            arguments = ["format", "--cluster-id", "a3JpbmctYmVuY2htYXJrcw", "--config", self.properties(broker)]
            subprocess.run(java("kafka/libs", "kafka.tools.StorageTool", *arguments), check=True, capture_output=True)
        self.start(*BROKERS)

    def properties(self, broker: int) -> Path:
        client, controller = (f"127.0.0.1:{ports[broker]}" for ports in (self.ports, self.inner_ports))
        settings = {
            "node.id": broker,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{client},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{it}@127.0.0.1:{self.inner_ports[it]}" for it in BROKERS),
            "log.dirs": self.log_dir(broker),
        }
        return write_properties(self.directory / f"{broker}.properties", settings)

    def command(self, broker: int) -> list[str]:
        return java("kafka/libs", "kafka.Kafka", self.properties(broker))

    def controller(self) -> int:
        # Kafka's Metadata names a random broker.
        return int(json.loads((self.log_dir(0) / "__cluster_metadata-0/quorum-state").read_text())["leaderId"])

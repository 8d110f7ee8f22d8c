"""One side of the comparison, with a cluster that lasts for a stage."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from . import machine, programs
from .options import Options
from .samples import Sample, Store, read_result
from .session import Launch, Session
from .workloads import Fields, Load

# Deletion happens within the run that causes it, and not in the other side's next one.
BROKER_SETTINGS: Fields = {"log.retention.check.interval.ms": 1000, "log.segment.delete.delay.ms": 100}
# What kring-loadgen adds for share consumers. If only their load had it, that would get a new and cold cluster.
SHARE_STATE: Fields = {
    "share.coordinator.state.topic.replication.factor": 3,
    "share.coordinator.state.topic.min.isr": 2,
}


@dataclass(frozen=True)
class Site:
    """What the contenders of a stage have in common."""

    options: Options
    store: Store
    data_dir: Path
    brokers: int
    java_home: Path | None

    def session(self, product: str, launch: Launch) -> Session:
        target = self.options.servers(product) or launch
        return Session(self.options.loadgen, self.store.runs, product, self.options.cpus, target)

    def launch(self, product: str, settings: Fields, binary: Path | None = None, **environment: str) -> Launch:
        homes = {"KAFKA_HOME": programs.KAFKA_HOME, "ZOOKEEPER_HOME": programs.ZOOKEEPER_HOME}
        environment |= {name: str(home) for name, home in (homes | {"JAVA_HOME": self.java_home}).items() if home}
        cpus, settings = (
            self.options.broker_cpus,
            BROKER_SETTINGS | (SHARE_STATE if self.brokers >= 3 else {}) | settings,
        )
        return Launch(product, self.brokers, self.data_dir, cpus, settings, binary, environment)

    def await_quiet(self) -> None:
        machine.await_quiet(self.options.seconds)


class Contender:
    """A build of kring, the floor, which is launched like one, or an existing cluster."""

    def __init__(self, product: str, site: Site, session: Session, version: str) -> None:
        self.product, self.site, self.session = product, site, session
        # It is stored beside the figures.
        self.setup = {"version": version}

    @staticmethod
    def of(product: str, site: Site, binary: Path) -> "Contender":
        if servers := site.options.servers(product):
            version = f"{product} at {servers}"
        else:
            version = "the floor" if product == "floor" else programs.kring_version(binary)
        return Contender(product, site, site.session(product, site.launch("kring", {}, binary)), version)

    def close(self) -> None:
        self.session.close()

    def prepare(self, like: Load) -> None:
        """Has the cluster up that this load needs."""
        if self.site.options.launches and not self.session.is_up:
            self.session.start(like)

    def warm_up_for(self, load: Load) -> None:
        """Only a launched Kafka needs it: `tune` warms up an existing one."""

    def tune(self, load: Load, figure: str) -> None:
        """kring has nothing to choose, and an existing Kafka can only be warmed up."""
        if self.product == "kafka":
            self.run("warm-up", replace(load, seconds=self.site.options.warmup_limit / 4))

    def run(self, name: str, load: Load, number: int = 1) -> Sample:
        return read_result(*self.session.run(name, load, number), self.product)


STARTED = time.monotonic()


def say(text: str) -> None:
    print(f"{time.monotonic() - STARTED:5.0f} s  {text}", flush=True)

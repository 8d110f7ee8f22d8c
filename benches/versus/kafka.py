"""Apache Kafka at its best: warm, and with the heap and the thread counts that suit each load."""

import math
import statistics
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

from . import machine, processes, programs, wire
from .contender import Contender, Site, say
from .samples import Sample
from .session import Process
from .workloads import Fields, Load

# Network and I/O threads for each CPU of a broker. The last pair is Kafka's default for a whole broker.
# A running broker can only halve or double them at a time.
THREADS = ((1, 2), (2, 4), (3, 8))
START_SCRIPT_HEAP_MIB, MOST_HEAP_MIB, LEAST_HEAP_MIB = 1024, 6144, 64
# A warm-up ends after this many rounds in a row that gain less than this on the best so far...
FLAT_ROUNDS, GAIN = 2, 0.03
# ...while the JIT compilers use less than this share of the cluster's CPU time.
COMPILING = 0.1
TRIAL_SECONDS, TRIAL_PARTITIONS = 3.0, 100
STILL_IMPROVING = "still improving"


def heaps(brokers: int) -> list[int]:
    """The start script's, and a quarter of the memory if that is more."""
    large = min(MOST_HEAP_MIB, 1024 * round(machine.gibibytes() / 4 / brokers))
    return sorted({START_SCRIPT_HEAP_MIB, max(START_SCRIPT_HEAP_MIB, large)})


def trial(load: Load) -> Load:
    """A short run on the same code paths. Creating thousands of replicas would take longer than the run."""
    partitions = min(TRIAL_PARTITIONS, load.count("partitionsPerTopic"))
    short = replace(load, warmup=min(0.5, load.seconds), seconds=min(TRIAL_SECONDS, load.seconds))
    return short.having(partitionsPerTopic=partitions, events=[], consumerBacklogSizeGB=0)


def with_fitting_indexes(load: Load) -> Load:
    """Kafka maps two indexes of 10 MiB for each replica. The first entries in thousands of them stall it for 20 s."""
    if load.count("partitionsPerTopic") <= TRIAL_PARTITIONS:
        return load
    return replace(load, topic=load.topic | {"segment.index.bytes": 16 << 10})


class Kafka(Contender):
    def __init__(self, site: Site, heap_mib: int, warming: list[Load]) -> None:
        self.heap_mib, self.warming = heap_mib, warming
        self.cpus = max(1, len(site.options.broker_cpus) // site.brokers)
        self.threads = len(THREADS) - 1
        # The JVMs that were warmed up, and what a record cost them at the end.
        self.warm: set[int] = set()
        self.cost = math.inf
        settings = self.thread_settings() | {
            "num.replica.fetchers": max(1, self.cpus // 2),
            "socket.send.buffer.bytes": -1,
            "socket.receive.buffer.bytes": -1,
            "replica.socket.receive.buffer.bytes": -1,
            "log.initial.task.delay.ms": 1000,
            # The default of 128 MiB is taken from the heap at the start, and nothing here is compacted.
            "log.cleaner.dedupe.buffer.size": 2 << 20,
        }
        # A compiler thread that ended would take its CPU time with it.
        heap = f"-Xmx{heap_mib}M -Xms{heap_mib}M -XX:+ExitOnOutOfMemoryError -XX:-UseDynamicNumberOfCompilerThreads"
        launch = site.launch("kafka", settings, KAFKA_HEAP_OPTS=heap)
        java = programs.java_version(site.java_home) if site.java_home else "unknown"
        version = f"Kafka {programs.kafka_version()} on Java {java}"
        super().__init__("kafka", site, site.session("kafka", launch), version)

    def thread_settings(self) -> Fields:
        network, io = THREADS[self.threads]
        return {"num.network.threads": network * self.cpus, "num.io.threads": io * self.cpus}

    def run(self, name: str, load: Load, number: int = 1) -> Sample:
        network, io = self.thread_settings().values()
        self.setup["settings"] = f"a heap of {self.heap_mib} MiB, {network} network and {io} I/O threads"
        return super().run(name, with_fitting_indexes(load), number)

    def prepare(self, like: Load) -> None:
        """Warms it up, unless it is warm: a broker that was killed, or a cluster that failed, is started anew."""
        super().prepare(like)
        running = {process.pid for process in self.session.processes}
        if running == self.warm:
            return
        if not running & self.warm:
            self.threads = len(THREADS) - 1
        self.warm, self.cost = running, math.inf
        flat, deadline = 0, time.monotonic() + self.site.options.warmup_limit
        with processes.on_all_cpus(self.session.processes):
            while flat < FLAT_ROUNDS and time.monotonic() < deadline:
                figures = [self.try_out(trial(load)).figures for load in self.warming]
                cost = statistics.geometric_mean(one["cpu_us_per_record"] for one in figures)
                compiling = statistics.fmean(one["compiler_share"] for one in figures)
                flat = 0 if cost < self.cost * (1 - GAIN) or compiling > COMPILING else flat + 1
                self.cost = min(self.cost, cost)
                say(f"warming up Kafka with {self.heap_mib} MiB: {cost:.1f} µs a record, {compiling:.0%} compiling")
        self.setup["warmth"] = "warm" if flat == FLAT_ROUNDS else STILL_IMPROVING

    def try_out(self, load: Load) -> Sample:
        sample = self.run("warm-up", load)
        if sample.failure or "cpu_us_per_record" not in sample.figures:
            raise ChildProcessError(f"Kafka fails in its warm-up: {sample.failure or 'it only compiles'}")
        return sample

    def warm_up_for(self, load: Load) -> None:
        """At a higher rate, so that the compilers are done with its code sooner."""
        with processes.on_all_cpus(self.session.processes):
            self.try_out(replace(load, rate=4 * load.rate, warmup=0, seconds=self.site.options.warmup_limit / 4))

    def tune(self, load: Load, figure: str) -> None:
        """Keeps the thread counts with the highest rate, or the lowest value of any other `figure`."""
        load = trial(load)
        with processes.on_all_cpus(self.session.processes):
            # A new load makes the JVM compile again, which must not count against the first counts tried.
            self.try_out(load)
        scores: dict[int, float] = {}
        for threads in sorted(range(len(THREADS)), key=lambda other: abs(other - self.threads)):
            self.set_threads(threads)
            scores[threads] = self.try_out(load).figures[figure]
        self.set_threads((max if figure == "rate" else min)(scores, key=scores.__getitem__))
        say(f"Kafka's {figure} by threads: " + ", ".join(f"{THREADS[key]} {scores[key]:.5g}" for key in sorted(scores)))

    def set_threads(self, wanted: int) -> None:
        while self.threads != wanted:
            self.threads += 1 if wanted > self.threads else -1
            deadline = time.monotonic() + wire.PATIENCE_SECONDS
            while not all(map(self.takes_threads, self.session.brokers)):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"Kafka does not take {self.thread_settings()}")
                time.sleep(0.1)

    def takes_threads(self, broker: Process) -> bool:
        """Asks for the thread counts, unless they are in force."""
        settings = self.thread_settings()
        # A network thread that ends closes its connections.
        with suppress(ConnectionError), wire.Connection(broker.port("listeners")) as connection:
            reply = connection.call(wire.describe_broker(int(broker.name.split()[1]), settings))
            if all(wire.string(key) + wire.string(str(value)) in reply for key, value in settings.items()):
                return True
            connection.call(wire.configure_brokers(settings))
        return False


def with_best_heap(site: Site, warming: list[Load]) -> Kafka:
    """The heaps are tried on one broker. Larger clusters, and later invocations, follow that choice."""
    small, large = heaps(site.brokers)[0], heaps(site.brokers)[-1]
    choice = site.options.results / "kafka-heap"
    if site.options.quick or site.brokers > 1 or choice.exists() or small == large:
        return Kafka(site, small if choice.exists() and int(choice.read_text()) == small else large, warming)
    tried = [Kafka(site, heap, warming) for heap in (small, large)]
    best = None
    try:
        for kafka in tried:
            kafka.prepare(warming[0])
        best = min(tried, key=lambda kafka: kafka.cost)
        choice.write_text(f"{best.heap_mib}\n")
        return best
    finally:
        for kafka in tried:
            if kafka is not best:
                kafka.close()


def with_least_heap(site: Site, measure: Callable[[Contender], Sample]) -> Sample:
    """Doubles the heap until Kafka holds the rate."""
    heap_mib = LEAST_HEAP_MIB
    while True:
        with closing(Kafka(site, heap_mib, [])) as kafka:
            sample = measure(kafka)
        is_held = not sample.failure and all(doubt.startswith("the generator") for doubt in sample.doubts)
        if is_held or heap_mib >= START_SCRIPT_HEAP_MIB:
            return replace(sample, figures=sample.figures | {"heap_mib": heap_mib})
        say(f"Kafka does not hold the rate with a heap of {heap_mib} MiB")
        heap_mib *= 2

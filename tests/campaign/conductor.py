"""One seed, as the first process of its own namespaces: `python -m campaign.conductor`, with a job on standard input.

Whatever it starts or mounts ends with it. It leaves the history, and the logs of the faults and the servers.
"""

import heapq
import json
import shutil
import socket
import sys
from pathlib import Path
from random import Random
from time import monotonic

from confluent_kafka import KafkaException

from .audit import audit
from .checker import idle_partitions
from .clients import COPIERS, READERS, SHARERS, SHARERS_SETTINGS, commit, new_consumer, starts_of
from .disks import FileSystem, Folder
from .history import Healed, History, SettlementConfirmed, Stalled
from .plan import Strike, is_destructive, rounds
from .sandbox import Job
from .servers import Cluster, Kafka, KringOnQuorum, KringOnZooKeeper
from .shape import PLAIN, QUORUM, TOPICS, partitions_of
from .stage import NoProgress, Stage
from .system import run

CALM_SECONDS = 1.5


def build_cluster(job: Job, directory: Path) -> Cluster:
    socket.sethostname("localhost")
    scratch = directory / "scratch"
    scratch.mkdir()
    # In memory, where a sync costs nothing and disturbs no other seed.
    run("mount", "--no-mtab", "--types", "tmpfs", "scratch", scratch)
    arguments = (job.shape, directory, scratch, FileSystem if job.has_loop_devices else Folder)
    if not job.binary:
        return Kafka(*arguments)
    return (KringOnQuorum if job.shape.store == QUORUM else KringOnZooKeeper)(Path(job.binary), *arguments)


def set_up(stage: Stage) -> None:
    for server in stage.cluster.servers:
        server.start()
    for observer in stage.observers:
        observer.start()
    admin = stage.admins[0]
    stage.wait_until("all brokers are listed", lambda: len(admin.view().brokers) == len(stage.admins))
    stage.wait_until("the topics exist", admin.create_topics)
    stage.wait_until("the groups have their first offsets", lambda: commit_first_offsets(stage))
    stage.wait_until("the share group is configured", lambda: admin.configure_group(SHARERS, SHARERS_SETTINGS))
    stage.wait_until(
        "every broker has those settings", lambda: all(it.group_has(SHARERS, SHARERS_SETTINGS) for it in stage.admins)
    )
    stage.crew.start()
    wait_for_progress(stage)


def commit_first_offsets(stage: Stage) -> bool:
    bootstrap, copied = stage.cluster.bootstrap, starts_of(PLAIN)
    with new_consumer(bootstrap, READERS, {}) as reader, new_consumer(bootstrap, COPIERS, {}) as copier:
        try:
            copier.commit(offsets=copied, asynchronous=False)
            commit(reader, starts_of(*TOPICS), stage.recorder)
            kept = copier.committed(copied, 5) + reader.committed(starts_of(*TOPICS), 5)
        except KafkaException as error:
            stage.say(f"not yet: {error}")
            return False
    return all(position.offset == 0 for position in kept)


def wait_for_progress(stage: Stage) -> None:
    history = History()
    # Nothing from before counts.
    history.new_lines(stage.history_directory)
    healed = Healed(monotonic(), partitions_of(*TOPICS))
    stage.recorder.note(healed)
    stage.wait_until_whole()

    def has_progressed() -> bool:
        history.catch_up(stage.history_directory)
        return not idle_partitions(history, healed)

    def has_shared() -> bool:
        history.catch_up(stage.history_directory)
        return {it.partition for it in history.of(SettlementConfirmed)} >= set(healed.partitions)

    stage.wait_until("new records are written and read in every partition", has_progressed)
    stage.wait_until("the share group settles records in every partition", has_shared)


def play(stage: Stage, strikes: list[Strike]) -> None:
    steps = [strike.fault(stage, Random(strike.seed)) for strike in strikes]
    due = sorted((monotonic() + strike.delay_seconds, place) for place, strike in enumerate(strikes))
    while due:
        moment, place = heapq.heappop(due)
        stage.pause_until(moment)
        # Before a kill can hide a crash.
        stage.supervise()
        if (seconds := next(steps[place], None)) is not None:
            heapq.heappush(due, (monotonic() + seconds, place))


def inflict_faults(stage: Stage, job: Job) -> None:
    end, lacks_copies = monotonic() + job.seconds, False
    changes_voters = isinstance(stage.cluster, KringOnQuorum)
    for number, strikes in enumerate(rounds(job.seed, stage.cluster.shape.is_synced, changes_voters)):
        if lacks_copies and is_destructive(strikes):
            stage.wait_until_whole()
        stage.pause_until(monotonic() + CALM_SECONDS)
        if monotonic() > end:
            return
        stage.say(f"round {number}: {' '.join(strike.fault.__name__ for strike in strikes)}")
        lacks_copies |= is_destructive(strikes)
        play(stage, strikes)


def conduct(stage: Stage, job: Job) -> None:
    try:
        set_up(stage)
        inflict_faults(stage, job)
        wait_for_progress(stage)
    except NoProgress as awaited:
        stage.recorder.note(Stalled(monotonic(), str(awaited)))
    try:
        stage.dismiss_crew()
        audit(stage)
    except NoProgress as awaited:
        stage.recorder.note(Stalled(monotonic(), str(awaited)))
    stage.say("done")


def main() -> None:
    job = Job(*json.load(sys.stdin))
    directory = Path(job.directory)
    stage = Stage(build_cluster(job, directory), directory)
    conduct(stage, job)
    for observer in stage.observers:
        if not observer.is_alive():
            raise RuntimeError(f"the observer of broker {observer.broker} has failed")
    for broker in stage.cluster.brokers:
        broker.kill()
        if broker.disk.data.exists():
            shutil.copytree(broker.disk.data, directory / broker.name, ignore=shutil.ignore_patterns("*index"))


if __name__ == "__main__":
    main()

"""The faults. Each is a generator that yields the seconds until its next step, and has healed when it ends."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from random import Random

from .admin import Admin
from .crew import CHURNING_SEATS
from .network import Host
from .servers import SESSION_SECONDS, Broker, Server
from .shape import INTERNAL_TOPICS, MIN_INSYNC_REPLICAS, REPLICAS, TOPICS, partitions_of
from .stage import Stage

Steps = Iterator[float]
Fault = Callable[[Stage, Random], Steps]


def duration(random: Random) -> float:
    """Shorter than any timeout, between the controller's and the store's, or longer than all."""
    return random.choice((0.3, 1, 2, 3.5, 3.5, 5, 6.5)) * random.uniform(1, 1.3)


def names(servers: Sequence[Server | Host]) -> str:
    return " ".join(server.name for server in servers)


def hosts(servers: Sequence[Server]) -> list[Host]:
    return [server.host for server in servers]


def killed(stage: Stage, random: Random, servers: Sequence[Server]) -> Steps:
    stage.say(f"kill {names(servers)}")
    for server in servers:
        server.kill()
    yield duration(random)
    started(stage, servers)


def started(stage: Stage, servers: Sequence[Server]) -> None:
    stage.say(f"start {names(servers)}")
    for server in servers:
        server.start()


def frozen(stage: Stage, servers: Sequence[Server], meanwhile: Steps) -> Steps:
    stage.say(f"freeze {names(servers)}")
    for server in servers:
        server.freeze()
    yield from meanwhile
    stage.say(f"thaw {names(servers)}")
    for server in servers:
        server.thaw()


def cut(
    stage: Stage,
    random: Random,
    how: Callable[[list[Host], list[Host]], AbstractContextManager[None]],
    these: Sequence[Server],
    those: Sequence[Server],
) -> Steps:
    what = f"{names(these)} | {names(those)} ({how.__name__})"
    stage.say(f"cut {what}")
    with how(hosts(these), hosts(those)):
        yield duration(random)
    stage.say(f"mend {what}")


def without_power(stage: Stage, brokers: list[Broker], seconds: float) -> Steps:
    stage.say(f"cut the power of {names(brokers)}")
    with ExitStack() as darkness:
        for broker in brokers:
            darkness.enter_context(stage.network.dark(broker.host))
        for broker in brokers:
            broker.lose_power()
        yield seconds
    started(stage, brokers)


def kill_brokers(stage: Stage, random: Random) -> Steps:
    several = random.sample(stage.cluster.brokers, random.randint(2, len(stage.cluster.brokers)))
    yield from killed(stage, random, several if random.random() < 0.25 else [stage.victim(random)])


def stop_broker(stage: Stage, random: Random) -> Steps:
    broker = stage.victim(random)
    stage.say(f"stop {broker}")
    broker.ask_to_stop()
    yield duration(random)
    if broker.is_stopping:
        broker.kill()
    started(stage, [broker])


def freeze_broker(stage: Stage, random: Random) -> Steps:
    yield from frozen(stage, [stage.victim(random)], iter([duration(random)]))


def isolate_broker(stage: Stage, random: Random) -> Steps:
    broker = stage.victim(random)
    yield from cut(stage, random, stage.network.parted, [broker], [*stage.others(broker), *stage.cluster.quorum])


def part_brokers(stage: Stage, random: Random) -> Steps:
    """One from some of the others, while all of them keep the quorum."""
    broker = stage.victim(random)
    others = random.sample(stage.others(broker), random.randint(1, len(stage.others(broker))))
    yield from cut(stage, random, stage.network.parted, [broker], others)


def split_everything(stage: Stage, random: Random) -> Steps:
    brokers, quorum = stage.cluster.brokers, stage.cluster.quorum
    side = [*random.sample(brokers, random.randint(1, len(brokers) - 1)), random.choice(quorum)]
    yield from cut(stage, random, stage.network.parted, side, [it for it in stage.cluster.servers if it not in side])


def part_brokers_one_way(stage: Stage, random: Random) -> Steps:
    broker = stage.victim(random)
    sides = [[broker], random.sample(stage.others(broker), random.randint(1, len(stage.others(broker))))]
    how = random.choice((stage.network.without_packets, stage.network.without_calls))
    yield from cut(stage, random, how, *random.sample(sides, 2))


def part_from_quorum(stage: Stage, random: Random) -> Steps:
    brokers = stage.cluster.brokers if random.random() < 0.25 else [stage.victim(random)]
    yield from cut(stage, random, stage.network.parted, brokers, stage.cluster.quorum)


def part_from_quorum_one_way(stage: Stage, random: Random) -> Steps:
    sides: list[Sequence[Server]] = [[stage.victim(random)], stage.cluster.quorum]
    yield from cut(stage, random, stage.network.without_packets, *random.sample(sides, 2))


def fail_members(stage: Stage, random: Random, count: int) -> Steps:
    members = random.sample(stage.cluster.quorum, count)
    yield from random.choice(
        (
            killed(stage, random, members),
            frozen(stage, members, iter([duration(random)])),
            cut(stage, random, stage.network.parted, members, stage.cluster.quorum),
        )
    )


def fail_quorum_member(stage: Stage, random: Random) -> Steps:
    yield from fail_members(stage, random, 1)


def lose_quorum(stage: Stage, random: Random) -> Steps:
    yield from fail_members(stage, random, 2)


def wipe_disk(stage: Stage, random: Random) -> Steps:
    broker = stage.victim(random)
    stage.say(f"wipe {broker}")
    broker.kill()
    broker.disk.wipe()
    stage.cluster.format(broker)
    yield duration(random)
    started(stage, [broker])


def down_and_first_back(stage: Stage, random: Random, broker: Broker, harm: Callable[[], None]) -> Steps:
    """Alone and briefly, or with all others, so that it may still be the leader when it is back."""
    others = random.choice(([], stage.others(broker)))
    stage.say(f"kill {names([*others, broker])}, and {harm.__name__}")
    for server in (*others, broker):
        server.kill()
    harm()
    started(stage, [broker])
    yield duration(random)
    started(stage, others)


def shorten_tails(stage: Stage, random: Random) -> Steps:
    broker = stage.victim(random)

    def shorten_its_tails() -> None:
        broker.disk.shorten_tails(random)

    yield from down_and_first_back(stage, random, broker, shorten_its_tails)


def restore_directory(stage: Stage, random: Random) -> Steps:
    """The backup is of an earlier run."""
    broker = stage.victim(random)
    stage.say(f"back up {broker}")
    broker.kill()
    broker.disk.back_up()
    started(stage, [broker])
    yield SESSION_SECONDS + duration(random)
    yield from down_and_first_back(stage, random, broker, broker.disk.restore)


def leave_disk_unmounted(stage: Stage, random: Random) -> Steps:
    """The broker runs on the empty mount point for a while, and then gets its disk back."""
    broker = stage.victim(random)

    def start_without_its_disk() -> None:
        broker.disk.leave_unmounted()
        stage.cluster.format(broker)

    yield from down_and_first_back(stage, random, broker, start_without_its_disk)
    yield SESSION_SECONDS + duration(random)
    yield from down_and_first_back(stage, random, broker, broker.disk.mount_again)


def cut_power(stage: Stage, random: Random) -> Steps:
    yield from without_power(stage, [stage.victim(random)], duration(random))


def cut_power_of_last_replica(stage: Stage, random: Random) -> Steps:
    """The ISRs shrink to one broker, which then loses its unflushed data and is the first to be back (KIP-966)."""
    broker = stage.controller(random)

    def meanwhile() -> Steps:
        yield SESSION_SECONDS + 1
        yield from without_power(stage, [broker], 0.3)
        yield SESSION_SECONDS + 1

    yield from frozen(stage, stage.others(broker), meanwhile())


def cut_all_power(stage: Stage, random: Random) -> Steps:
    yield from without_power(stage, stage.cluster.brokers, duration(random))


def random_moves(stage: Stage, random: Random) -> dict[str, list[int] | None]:
    """Some lose a replica, so that even three brokers delete logs and copy them anew."""
    brokers, sizes = range(len(stage.cluster.brokers)), (MIN_INSYNC_REPLICAS, REPLICAS, REPLICAS, REPLICAS)
    partitions = random.sample(partitions_of(*TOPICS, *INTERNAL_TOPICS), 4)
    return {partition: random.sample(brokers, random.choice(sizes)) for partition in partitions}


def move_replicas(stage: Stage, random: Random) -> Steps:
    moves = random_moves(stage, random)
    stage.order(f"move {moves}", random, lambda admin: admin.move(moves))
    yield random.uniform(0, 4)
    stage.order("elect the preferred leaders", random, Admin.elect_preferred_leaders)


def cancel_moves(stage: Stage, random: Random) -> Steps:
    moves = random_moves(stage, random)
    stage.order(f"move {moves}", random, lambda admin: admin.move(moves))
    yield random.choice((0, 0.02, 1))
    stage.order("cancel those moves", random, lambda admin: admin.move(dict.fromkeys(moves)))


def churn_clients(stage: Stage, random: Random) -> Steps:
    """A frozen client wakes up beside its successor, in the middle of whatever it did."""
    seat = random.choice(CHURNING_SEATS)
    client = stage.crew.seated[seat]
    act = random.choice((client.kill, client.freeze, client.ask_to_stop))
    stage.say(f"{act.__name__} {client}")
    act()
    stage.crew.replace(seat)
    yield duration(random)
    client.ask_to_stop()
    client.thaw()

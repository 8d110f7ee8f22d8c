"""Faults that take a vote from kring's quorum, and last until it is back."""

from random import Random
from time import monotonic

from .admin import Admin
from .disks import remove_for_good
from .faults import Steps, duration, started
from .servers import KringOnQuorum, Server
from .stage import PATIENCE_SECONDS, NoProgress, Stage

POLL_SECONDS = 0.5


def wipe_voter(stage: Stage, random: Random) -> Steps:
    """Listed voters come back by themselves. Others need the operator."""
    yield from lose_store(stage, random, is_replaced=not stage.cluster.shape.is_combined)


def replace_voter(stage: Stage, random: Random) -> Steps:
    yield from lose_store(stage, random, is_replaced=True)


def lose_store(stage: Stage, random: Random, is_replaced: bool) -> Steps:
    cluster, deadline = stage.cluster, monotonic() + PATIENCE_SECONDS
    assert isinstance(cluster, KringOnQuorum)
    number, voter = random.choice(list(enumerate(cluster.quorum, cluster.first_controller_id)))
    lost = None
    while monotonic() < deadline:
        yield POLL_SECONDS
        admin = random.choice([admin for admin, _ in stage.responsive()] or [stage.observers[0].admin])
        try:
            if lost:
                if has_new_vote(stage, admin, number, lost, is_replaced):
                    return
                continue
            lost = admin.quorum().voters[number]
        except OSError:
            continue
        yield from wiped(stage, random, cluster, voter)
    raise NoProgress(f"{voter} votes again")


def wiped(stage: Stage, random: Random, cluster: KringOnQuorum, voter: Server) -> Steps:
    stage.say(f"wipe the store of {voter}")
    voter.kill()
    remove_for_good(cluster.metadata_directory(voter.host))
    yield duration(random)
    started(stage, [voter])


def has_new_vote(stage: Stage, admin: Admin, number: int, lost: bytes, is_replaced: bool) -> bool:
    """If it has none and `is_replaced`, this takes the operator's next step."""
    quorum = admin.quorum()
    directory = quorum.voters.get(number)
    if directory not in (None, lost):
        return quorum.is_settled
    if is_replaced and directory:
        stage.say(f"remove voter {number}: error {admin.remove_voter(number, directory)}")
    elif is_replaced and number in quorum.observers:
        stage.say(f"add voter {number}: error {admin.add_voter(number, quorum.observers[number])}")
    return False

"""What a fault can act on, and the waiting during which it is all kept running."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from random import Random

from .admin import Admin, State, View
from .crew import Crew
from .history import Crashed, Recorder
from .observer import Observer
from .servers import Broker, Cluster
from .shape import INTERNAL_TOPICS, TOPICS, partitions_of

TICK_SECONDS = 0.25
CALL_SECONDS = 1
AUDIT_CALL_SECONDS = 5
PATIENCE_SECONDS = 120
FAREWELL_SECONDS = 10
MOST_CRASHES = 5


class NoProgress(Exception):
    """Its text is what was waited for."""


class Stage:
    def __init__(self, cluster: Cluster, directory: Path) -> None:
        self.cluster = cluster
        self.network = cluster.network
        self.directory = directory
        self.history_directory = directory / "history"
        self.history_directory.mkdir()
        self.recorder = Recorder(self.history_directory, "conductor")
        self.crew = Crew(cluster.bootstrap, directory, self.history_directory, cluster.shape.rebalancing)
        self.admins = [Admin(address, AUDIT_CALL_SECONDS) for address in cluster.addresses]
        self.observers = [
            Observer(number, Admin(address, CALL_SECONDS), Recorder(self.history_directory, f"observer-{number}"))
            for number, address in enumerate(cluster.addresses)
        ]
        self.crashes = 0

    def say(self, what: str) -> None:
        """With the servers' clock and the history's."""
        with (self.directory / "faults.log").open("a") as log:
            print(f"{datetime.now(UTC):%T.%f} {time.monotonic():.3f} {what}", file=log)

    def supervise(self) -> None:
        self.crew.supervise()
        for server, status in self.cluster.crashes():
            self.say(f"{server} has ended with status {status}")
            self.recorder.note(Crashed(time.monotonic(), server.name, status))
            self.crashes += 1
            if self.crashes > MOST_CRASHES:
                raise NoProgress("the servers stay up")
            server.start()

    def pause_until(self, moment: float) -> None:
        while (left := moment - time.monotonic()) > 0:
            time.sleep(min(left, TICK_SECONDS))
            self.supervise()

    def holds_within(self, seconds: float, condition: Callable[[], object]) -> bool:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(ConnectionError, TimeoutError):
                if condition():
                    return True
            self.pause_until(time.monotonic() + TICK_SECONDS)
        return False

    def wait_until(self, what: str, condition: Callable[[], object]) -> None:
        self.say(f"waiting until {what}")
        if not self.holds_within(PATIENCE_SECONDS, condition):
            self.say(f"gave up; the brokers' views: {[observer.view for observer in self.observers]}")
            raise NoProgress(what)

    def dismiss_crew(self) -> None:
        self.crew.ask_to_stop()
        self.holds_within(FAREWELL_SECONDS, lambda: not self.crew.running)
        self.crew.kill()

    def whole_state(self) -> dict[str, State] | None:
        """The partitions, if all brokers agree on them now and every replica is in sync."""
        views = [admin.view() for admin in self.admins]
        states = views[0].partitions
        is_whole = (
            all(len(view.brokers) == len(views) and view.partitions == states for view in views)
            and states.keys() == set(partitions_of(*TOPICS, *INTERNAL_TOPICS))
            and all(state.leader >= 0 and set(state.isr) == set(state.replicas) for state in states.values())
        )
        return states if is_whole else None

    def wait_until_whole(self) -> None:
        self.wait_until("every replica is in sync", self.whole_state)

    def responsive(self) -> list[tuple[Admin, View]]:
        return [(observer.admin, view) for observer in self.observers if (view := observer.view)]

    def controller(self, random: Random) -> Broker:
        """As one of the brokers has it. Where the controllers are apart, they name any broker."""
        named = [view.controller for _, view in self.responsive() if view.controller >= 0]
        return self.cluster.brokers[random.choice(named)] if named else random.choice(self.cluster.brokers)

    def victim(self, random: Random) -> Broker:
        return self.controller(random) if random.random() < 0.3 else random.choice(self.cluster.brokers)

    def others(self, broker: Broker) -> list[Broker]:
        return [other for other in self.cluster.brokers if other is not broker]

    def order(self, what: str, random: Random, call: Callable[[Admin], int]) -> None:
        """An operator's request, which may well fail during a fault."""
        outcome = "no broker answers"
        if responsive := self.responsive():
            try:
                outcome = f"{call(random.choice(responsive)[0])} accepted"
            except OSError as error:
                outcome = str(error)
        self.say(f"{what}: {outcome}")

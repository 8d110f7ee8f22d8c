"""Asks every broker for the ends of the partitions that it believes it leads."""

import time
from contextlib import suppress
from threading import Thread

from .admin import Admin, View
from .history import Latest, Recorder

PAUSE_SECONDS = 0.8


class Observer(Thread):
    """One for each broker, so that a frozen one delays no other."""

    def __init__(self, broker: int, admin: Admin, recorder: Recorder) -> None:
        super().__init__(daemon=True)
        self.broker = broker
        self.admin = admin
        self.recorder = recorder
        # Absent while the broker does not answer.
        self.view: View | None = None

    def run(self) -> None:
        while True:
            time.sleep(PAUSE_SECONDS)
            view = None
            with suppress(OSError):
                view = self.observe()
            self.view = view

    def observe(self) -> View:
        view = self.admin.view()
        epochs = {name: state.epoch for name, state in view.partitions.items() if state.leader == self.broker}
        offsets = self.admin.latest_offsets(epochs).items()
        self.recorder.note(*(Latest(time.monotonic(), name, epochs[name], self.broker, end) for name, end in offsets))
        return view

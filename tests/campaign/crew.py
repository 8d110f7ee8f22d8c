"""Keeps a client in each seat."""

import sys
from itertools import count
from pathlib import Path

from .clients import GAVE_UP
from .system import Process

SEATS = {
    "steady-writer": "write",
    "writer": "write",
    "hasty-writer": "write_with_one_ack",
    "transactor": "write_transactions",
    "copier-a": "copy",
    "copier-b": "copy",
    "reader-a": "read",
    "reader-b": "read",
    "tail": "tail",
    "sharer-a": "share",
    "sharer-b": "share",
}
SHARING_SEATS = [seat for seat, role in SEATS.items() if role == "share"]
# The steady writer keeps up the load through every outage, and a new tail would read everything again.
CHURNING_SEATS = [seat for seat in SEATS if seat not in ("steady-writer", "hasty-writer", "tail")]


class Crew:
    def __init__(self, bootstrap: str, directory: Path, history_directory: Path, rebalancing: str) -> None:
        self.arguments = (bootstrap, history_directory, rebalancing)
        self.directory = directory
        self.numbers = count()
        self.seated: dict[str, Process] = {}
        self.running: list[Process] = []

    def replace(self, seat: str) -> None:
        """Whoever had the seat is left as it is."""
        name = f"{seat}.{next(self.numbers)}"
        command = [sys.executable, "-m", "campaign.clients", SEATS[seat], name, *self.arguments]
        self.seated[seat] = client = Process(name, command, self.directory / f"{seat}.log")
        self.running.append(client)
        client.start()

    def start(self) -> None:
        for seat in SEATS:
            self.replace(seat)

    def supervise(self) -> None:
        for client in self.running:
            # A signal is an early stop, the alarm of a stuck client, or a fault of librdkafka's own.
            if (status := client.reap() or 0) > 0 and status != GAVE_UP:
                raise ChildProcessError(f"{client} ended with status {status}: see {client.log}")
        self.running = [client for client in self.running if client.child]
        for seat in [seat for seat, client in self.seated.items() if not client.child]:
            self.replace(seat)

    def ask_to_stop(self) -> None:
        self.seated.clear()
        for client in self.running:
            client.ask_to_stop()

    def kill(self) -> None:
        self.seated.clear()
        for client in self.running:
            client.kill()

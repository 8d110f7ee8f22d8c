"""Drives floor.c, which shows the kernel's own cost of a broker's work."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from . import machine
from .options import Options
from .samples import Sample, Store
from .workloads import Load


def build(store: Store) -> Path:
    source, program = Path(__file__).with_name("floor.c"), store.runs.absolute() / "floor"
    subprocess.run(
        [os.environ.get("CC", "cc"), "-O2", "-Wall", "-Wextra", "-Werror", "-o", program, source], check=True
    )
    return program


def connection(stack: ExitStack) -> tuple[socket.socket, socket.socket]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near = stack.enter_context(socket.create_connection(listener.getsockname()))
        far = stack.enter_context(listener.accept()[0])
    for end in (near, far):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return near, far


def offer(producer: socket.socket, consumer: socket.socket, batch: bytes, rate: float, seconds: float) -> int:
    """Sends batches at `rate`, checks that each comes back, and counts them."""
    count, started, echo = max(1, round(rate * seconds)), time.monotonic(), bytearray(len(batch))
    for number in range(count):
        time.sleep(max(0, started + number / rate - time.monotonic()))
        producer.sendall(batch)
        if not producer.recv(1) or consumer.recv_into(echo, 0, socket.MSG_WAITALL) != len(batch) or echo != batch:
            raise SystemExit("error: the floor lost a batch")
    return count


def cpu_seconds(process: int) -> float:
    return int(Path(f"/proc/{process}/schedstat").read_text().split()[0]) / 1e9


def measure(program: Path, load: Load, batch_bytes: int, records_in_batch: int, options: Options) -> Sample:
    """The server has the brokers' CPUs and disk, and gets the batches of `load` at the same rate."""
    batch, rate = os.urandom(batch_bytes), load.rate / records_in_batch
    generator_cpus, broker_cpus = machine.divide_cpus(options)
    with ExitStack() as stack:
        (producer, incoming), (consumer, outgoing) = connection(stack), connection(stack)
        log = stack.enter_context(tempfile.TemporaryFile(dir=options.data_dir))
        descriptors = [log.fileno(), incoming.fileno(), outgoing.fileno()]
        command = list(map(str, [program, *descriptors, batch_bytes]))
        server = stack.enter_context(subprocess.Popen(command, pass_fds=descriptors))
        stack.callback(server.kill)
        incoming.close()
        outgoing.close()
        os.sched_setaffinity(server.pid, broker_cpus)
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, generator_cpus)
        offer(producer, consumer, batch, rate, load.warmup)
        before = cpu_seconds(server.pid)
        batches = offer(producer, consumer, batch, rate, load.seconds)
        used = cpu_seconds(server.pid) - before
    payload_bytes = batches * records_in_batch * int(str(load.workload["messageSize"]))
    figures = {"rate": load.rate, "requests_per_cpu_s": batches / used, "cpu_s_per_gb": 1e9 * used / payload_bytes}
    return Sample("floor", figures)

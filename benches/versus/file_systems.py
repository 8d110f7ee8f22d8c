"""A fresh XFS or journalled ext4 on a loop device, for the brokers' logs."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

# The data directory as it is.
HOST = "host"
MAKERS = {
    "xfs": ["mkfs.xfs", "-q", "-K"],
    # Lazy initialisation would write in the background of the first runs.
    "ext4": ["mkfs.ext4", "-q", "-O", "has_journal", "-E", "nodiscard,lazy_itable_init=0,lazy_journal_init=0"],
}
PACKAGES = {"xfs": "xfsprogs", "ext4": "e2fsprogs"}
MOST_BYTES = 256 << 30
# The kernel's default of 128 KiB. A loop device may get megabytes, which Kafka would fill for each index that it maps.
READ_AHEAD_SECTORS = 256
PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"


def run(*command: object) -> str:
    words = list(map(str, command))
    ended = subprocess.run(words, capture_output=True, text=True, env={**os.environ, "PATH": PATH}, check=False)
    if ended.returncode:
        raise ChildProcessError(f"{words[0]} failed: {ended.stderr.strip()}")
    return ended.stdout.strip()


def may_mount() -> bool:
    return os.geteuid() == 0 and os.access("/dev/loop-control", os.W_OK)


def obstacle(kind: str) -> str | None:
    if kind == HOST:
        return None
    if not may_mount():
        return "it needs root and loop devices"
    if not shutil.which(MAKERS[kind][0], path=PATH):
        return f"it needs {MAKERS[kind][0]}, from the package {PACKAGES[kind]}"
    return None


def describe(kind: str, parent: Path) -> str:
    if kind == HOST:
        return f"the host's {run('findmnt', '--noheadings', '--first-only', '--output=FSTYPE', '--target', parent)}"
    return f"{'XFS' if kind == 'xfs' else 'journalled ext4'} on a loop device"


@contextmanager
def mounted(kind: str, parent: Path) -> Iterator[Path]:
    if kind == HOST:
        yield parent
        return
    with ExitStack() as stack:
        point = Path(tempfile.mkdtemp(prefix="versus-kafka-", dir=parent))
        stack.callback(point.rmdir)
        # The image has no name after this, and its device goes with the mount.
        with tempfile.NamedTemporaryFile(dir=parent) as image:
            os.posix_fallocate(image.fileno(), 0, min(MOST_BYTES, shutil.disk_usage(parent).free // 2))
            # Without direct I/O every page would be cached twice.
            device = run("losetup", "--find", "--show", "--direct-io=on", image.name)
            try:
                run("blockdev", "--setra", READ_AHEAD_SECTORS, device)
                run(*MAKERS[kind], device)
                run("mount", "-o", "noatime", device, point)
                stack.callback(run, "umount", "--lazy", point)
            finally:
                run("losetup", "--detach", device)
        yield point

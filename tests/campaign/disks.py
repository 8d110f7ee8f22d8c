"""A broker's disk, which can be wiped, cut short, restored, left unmounted, and can lose power."""

import fcntl
import os
import shutil
import struct
import time
from pathlib import Path
from random import Random

from .system import run

IMAGE_BYTES = 2 << 30
EXT4_IOC_SHUTDOWN = 0x8004587D
EXT4_GOING_FLAGS_NOLOGFLUSH = 2
UNMOUNT_PATIENCE_SECONDS = 60


def remove_for_good(directory: Path) -> None:
    """Without the sync, a power cut soon after would bring it back."""
    if directory.exists():
        shutil.rmtree(directory)
        run("sync", directory.parent)


class Folder:
    """For a user who may not mount a loop device. It loses nothing with the power."""

    def __init__(self, path: Path) -> None:
        path.mkdir(exist_ok=True)
        self.path = path
        self.data = path / "data"
        self.backup = path / "backup"
        self.unmounted = path / "unmounted"

    def wipe(self) -> None:
        remove_for_good(self.data)

    def shorten_tails(self, random: Random) -> None:
        for log in sorted(self.data.glob("*-[0-9]")):
            if segments := sorted(log.glob("*.log")):
                if (share := random.choice((0, 0.5, random.random(), None))) is None:
                    segments[-1].unlink()
                else:
                    os.truncate(segments[-1], int(segments[-1].stat().st_size * share))

    def back_up(self) -> None:
        self.data.mkdir(exist_ok=True)
        shutil.copytree(self.data, self.backup)

    def restore(self) -> None:
        self.replace_with(self.backup)

    def leave_unmounted(self) -> None:
        """The broker sees an empty directory, and may write to it."""
        self.data.mkdir(exist_ok=True)
        self.data.rename(self.unmounted)
        self.data.mkdir()

    def mount_again(self) -> None:
        self.replace_with(self.unmounted)

    def replace_with(self, directory: Path) -> None:
        self.wipe()
        directory.rename(self.data)
        # The broker takes these files for synced, and a later power cut must too.
        run("sync", "--file-system", self.data)

    def lose_power(self) -> None:
        pass


class FileSystem(Folder):
    """A real ext4 in a file, so that the kernel decides what was on the disk when the power went."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.image = path.with_suffix(".ext4")
        with self.image.open("wb") as image:
            image.truncate(IMAGE_BYTES)
        run("mkfs.ext4", "-q", "-b", 4096, "-N", 16384, "-J", "size=8", self.image)
        self.mount()

    def mount(self) -> None:
        # The kernel frees the loop device with the mount, and the mount with the namespace.
        run("mount", "--no-mtab", "--types", "ext4", "--options", "loop,noinit_itable", self.image, self.path)

    def lose_power(self) -> None:
        """Drops the dirty pages and the journal's open transaction."""
        root = os.open(self.path, os.O_RDONLY)
        fcntl.ioctl(root, EXT4_IOC_SHUTDOWN, struct.pack("I", EXT4_GOING_FLAGS_NOLOGFLUSH))
        os.close(root)
        self.unmount()
        self.mount()

    def unmount(self) -> None:
        # The io_uring of a killed process holds its files a little longer.
        deadline = time.monotonic() + UNMOUNT_PATIENCE_SECONDS
        while True:
            try:
                return run("umount", "--no-mtab", self.path)
            except ChildProcessError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

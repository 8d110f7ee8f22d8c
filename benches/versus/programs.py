"""Finds or builds what is measured: Java, Kafka, the floor, and an earlier kring."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
PEERS = Path(os.environ.get("KRING_PEERS", PROJECT / "target/peers"))
KAFKA_HOME = Path(os.environ.get("KAFKA_HOME", PEERS / "kafka"))
ZOOKEEPER_HOME = Path(os.environ.get("ZOOKEEPER_HOME", PEERS / "zookeeper"))
# Those that Kafka 4 supports.
JAVA_VERSIONS = range(17, 26)


def install_peers() -> None:
    if not ((KAFKA_HOME / "libs").is_dir() and (ZOOKEEPER_HOME / "lib").is_dir()):
        command = [str(PROJECT / "tests/peers/install"), "--only", "kafka,zookeeper", str(PEERS)]
        subprocess.run(command, check=True)


def python_with_clients() -> Path:
    if not (python := PEERS / "venv/bin/python").exists():
        subprocess.run([PROJECT / "tests/peers/install", "--only", "python", PEERS], check=True)
    return python


def java_version(home: Path) -> int:
    release = (home / "release").read_text() if (home / "release").is_file() else ""
    found = re.search(r'JAVA_VERSION="(\d+)', release)
    return int(found[1]) if found and (home / "bin/java").is_file() else 0


def newest_java() -> Path | None:
    homes = [*sorted(Path("/usr/lib/jvm").glob("*")), Path(os.environ.get("JAVA_HOME", "/usr"))]
    if java := shutil.which("java"):
        homes.append(Path(java).resolve().parents[1])
    return max((home for home in homes if java_version(home) in JAVA_VERSIONS), key=java_version, default=None)


def kafka_version() -> str:
    return next(KAFKA_HOME.glob("libs/kafka-clients-*.jar")).stem.removeprefix("kafka-clients-")


def kring_version(binary: Path) -> str:
    named = subprocess.check_output([binary.absolute(), "--version"], text=True)
    return f"{named.strip()} (SHA-256 {hashlib.sha256(binary.read_bytes()).hexdigest()[:8]})"


def build_floor(folder: Path) -> Path:
    source, program = Path(__file__).with_name("floor.c"), folder.absolute() / "floor"
    compiler = os.environ.get("CC", "cc")
    if not shutil.which(compiler):
        raise FileNotFoundError(f"the floor needs a C compiler, and {compiler} is missing")
    subprocess.run([compiler, "-O2", "-Wall", "-Wextra", "-o", program, source], check=True)
    return program


def baseline(given: str) -> Path:
    """A program, or the release build of a commit, which is kept."""
    if Path(given).is_file():
        return Path(given)
    git = ["git", "-C", str(PROJECT)]
    command = [*git, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{given}^{{commit}}"]
    commit = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    if not commit:
        raise FileNotFoundError(f"--baseline {given} is neither a file nor a commit")
    baselines = PROJECT / "target/baselines"
    program = baselines / commit / "kring"
    if not program.is_file():
        with tempfile.TemporaryDirectory() as source:
            # The files get the present time, or cargo would take another commit's build for theirs.
            subprocess.run(
                ["tar", "-xm"], input=subprocess.check_output([*git, "archive", commit]), cwd=source, check=True
            )
            build = ["cargo", "build", "--release", "--locked", "--bin=kring", f"--target-dir={baselines / 'build'}"]
            subprocess.run(build, cwd=source, check=True)
        program.parent.mkdir(exist_ok=True)
        (baselines / "build/release/kring").replace(program)
    return program

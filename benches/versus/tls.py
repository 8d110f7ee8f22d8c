"""Puts a load over TLS, with a certificate that lasts as long as this process."""

import atexit
import functools
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from .workloads import Fields, Load

# Kafka's first choice. The clients offer no other, so both sides use it.
CIPHER_SUITE = "TLS_AES_256_GCM_SHA384"


@functools.cache
def stores() -> tuple[Path, Path]:
    """The brokers' key store and the clients' trust store. The key stays out of the results."""
    folder = Path(tempfile.mkdtemp(prefix="versus-kafka-"))
    atexit.register(shutil.rmtree, folder)
    own, trusted = folder / "broker.pem", folder / "trusted.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=broker"
    command = [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", str(own), "-out", str(trusted)]
    made = subprocess.run(command, capture_output=True, text=True, check=False)
    if made.returncode:
        raise SystemExit(f"error: openssl cannot make a certificate: {made.stderr.strip()}")
    own.write_text(own.read_text() + trusted.read_text())
    return own, trusted


def secured(load: Load) -> Load:
    own, trusted = stores()
    clients: Fields = {
        "security.protocol": "SSL",
        "ssl.enabled.protocols": "TLSv1.3",
        "ssl.cipher.suites": CIPHER_SUITE,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(trusted),
    }
    brokers: Fields = {"ssl.keystore.type": "PEM", "ssl.keystore.location": str(own)}
    return replace(load, clients=load.clients | clients, brokers=load.brokers | brokers)

"""Creates or deletes a topic of many partitions, as the command of an event: `create PARTITIONS` or `delete`."""

import os
import sys
import time

from . import wire

NAME = "versus-big"
# The replies come before the brokers have made or removed all logs.
AFTERMATH_SECONDS = 5

if __name__ == "__main__":
    with wire.Connection.to(os.environ["BOOTSTRAP_SERVERS"]) as connection:
        is_new = sys.argv[1] == "create"
        connection.insist(wire.create_topic(NAME, int(sys.argv[2]), replicas=3) if is_new else wire.delete_topic(NAME))
    time.sleep(AFTERMATH_SECONDS)

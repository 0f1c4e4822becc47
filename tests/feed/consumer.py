"""A member of a group, as a process. It prints the key of each request that it has handled."""

import sys
import time

from evenhand.client import BlockingClient


def handler(release):
    time.sleep(0.1)
    sys.stdout.write(f"{release.allocation_key}\n")
    sys.stdout.flush()


if __name__ == "__main__":
    with BlockingClient(sys.argv[1]) as client:
        client.on_preemption(handler, group=sys.argv[2])

"""Runs a command on the cluster, once, however often this program is killed and started again.

    python examples/producer.py count-1 python examples/job.py /tmp/count-1.checkpoint 100

The exit status is the command's. It needs a node that runs `evenhand worker`.
"""

import argparse
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from evenhand.client import BlockingClient, Ended, EvenhandError

REQUEUES = 100  # So often it waits again by itself when it is preempted or loses its node.


def run(client: BlockingClient, name: str, queue: str, cores: str, command: list[str]) -> int:
    client.submit(name, queue=queue, exist_ok=True)
    tags = {"command": shlex.join(command), "directory": str(Path.cwd())}
    # An earlier run of this program may have asked already, and the job may even have finished.
    ask = client.ask(name, name, {"vcore": cores}, tags=tags, requeue=REQUEUES, resume=True)
    attempt = 0
    with suppress(Ended):
        while allocation := ask.allocated(attempt=attempt + 1):
            attempt = allocation.attempt
            print(f"{name} runs on {allocation.node_id}, in attempt {attempt}", flush=True)
    release = ask.ended()
    print(f"{name} ended: {release.termination_type} {release.message}".rstrip(), flush=True)
    client.send({"kind": "RemoveApplication", "applicationID": name})  # It is no error if that has ended already.
    return 1 if release.exit_code is None else release.exit_code


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--queue", default="root.default")
    parser.add_argument("--cores", default="1")
    parser.add_argument("name", help="of the application, and of its one ask")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    try:
        with BlockingClient() as client:
            return run(client, arguments.name, arguments.queue, arguments.cores, arguments.command)
    except EvenhandError as error:
        return f"error: {error}"


if __name__ == "__main__":
    sys.exit(main())

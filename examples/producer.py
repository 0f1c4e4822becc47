"""Runs a command on the cluster until it has finished, asking again whenever it loses its place.

    python examples/producer.py count-1 python examples/job.py /tmp/count-1.checkpoint 100

The exit status is the command's. It needs a node that runs `evenhand worker`.
"""

import argparse
import shlex
import sys

from evenhand.client import BlockingClient, EvenhandError


def run(client: BlockingClient, name: str, queue: str, cores: str, command: list[str]) -> int:
    resume = True  # An earlier run of this program may have asked already.
    while True:
        client.submit(name, queue=queue, exist_ok=True)
        ask = client.ask(name, name, {"vcore": cores}, tags={"command": shlex.join(command)}, resume=resume)
        print(f"{name} runs on {ask.allocated().node_id}", flush=True)
        release = ask.ended()
        print(f"{name} ended: {release.termination_type} {release.message}".rstrip(), flush=True)
        # The scheduler never queues an ask again by itself. Only its owner knows whether that makes sense.
        if release.termination_type not in ("PREEMPTED_BY_SCHEDULER", "NODE_REMOVED"):
            return 1 if release.exit_code is None else release.exit_code
        resume = False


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

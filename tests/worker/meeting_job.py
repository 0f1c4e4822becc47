"""Two ranks that meet at MASTER_ADDR and count in step, until DIRECTORY/finish appears. Rank 0 keeps the checkpoint."""

import os
import signal
import socket
import sys
import time
from pathlib import Path

home, rank = Path(sys.argv[1]), int(os.environ["RANK"])
checkpoint, address = home / "checkpoint", (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
signals = []
signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))


def lead():
    step = int(checkpoint.read_text()) if checkpoint.exists() else 0
    with socket.create_server(address) as server, server.accept()[0].makefile("rw", 1) as peer:
        print(f"attempt {os.environ['EVENHAND_ATTEMPT']} resumes at {step}")
        first = step
        try:
            while not signals and not (home / "finish").exists():
                print(step + 1, file=peer, flush=True)
                step = int(peer.readline())
                if step == first + 1:
                    print(f"attempt {os.environ['EVENHAND_ATTEMPT']} is under way")
                time.sleep(0.02)
            if not signals:
                print("finish", file=peer, flush=True)
        finally:
            checkpoint.write_text(str(step))
            print(f"saved {step}")


def follow():
    with socket.socket() as connection:
        if connection.connect_ex(address):
            return False
        with connection.makefile("rw", 1) as peer:
            while (line := peer.readline()) != "finish\n":
                print(int(line), file=peer, flush=True)
    return True


if rank == 0:
    lead()
else:
    while not follow():
        time.sleep(0.05)
print(f"rank {rank} of {os.environ['WORLD_SIZE']} ends on {os.environ['EVENHAND_NODE']}")

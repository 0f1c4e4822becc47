"""A job that notes in DIRECTORY/NAME.log each start and stop, and whether it ever met another run of itself."""

import fcntl
import os
import signal
import sys
import time
from pathlib import Path

base = Path(sys.argv[1]) / sys.argv[2]
with base.with_suffix(".log").open("a", buffering=1) as log:
    try:
        fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("twice", file=log)
        sys.exit(1)
    # It ignores SIGTERM, which is the worst case.
    signal.signal(signal.SIGTERM, lambda *_: os.write(log.fileno(), b"warned\n"))
    print("started", file=log)
    while not base.with_suffix(".finish").exists():
        time.sleep(0.05)

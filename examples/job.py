"""A job that can be preempted: it counts, saves its place on SIGTERM, and goes on from there when it runs again.

python examples/job.py CHECKPOINT STEPS
"""

import signal
import sys
import time
from pathlib import Path

STEP_SECONDS = 0.1


def main(checkpoint: Path, steps: int) -> int:
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    step = int(checkpoint.read_text()) if checkpoint.exists() else 0
    print(f"starting at step {step}", flush=True)
    while step < steps and not signals:
        time.sleep(STEP_SECONDS)
        step += 1
    draft = checkpoint.with_name(f"{checkpoint.name}.new")
    draft.write_text(str(step))
    draft.replace(checkpoint)  # A kill in the middle must not damage the last checkpoint.
    print(f"saved step {step} of {steps}", flush=True)
    return 0 if step >= steps else 128 + signal.SIGTERM


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))

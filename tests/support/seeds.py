"""`EVENHAND_TEST_SEEDS=17` repeats one run of a randomised test, and `EVENHAND_TEST_SEEDS=0-9999` tries more."""

import os


def seeds(count):
    """The first `count` seeds, unless the environment names others."""
    first, _, last = os.getenv("EVENHAND_TEST_SEEDS", f"0-{count - 1}").partition("-")
    return range(int(first), int(last or first) + 1)

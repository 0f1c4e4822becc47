"""How many of the commands that were read one batch takes. A gang or a configuration is the work of many asks."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Final

from evenhand.bus import Stored
from evenhand.engine import Engine
from evenhand.model.commands import Delivery
from evenhand.model.topics import CONFIG
from evenhand.scheduler.culprits import Pending, delivery_of

_BYTES_A_UNIT: Final = 8  # Of work, in decoding and checking a command. A byte of YAML costs a whole unit.
_SHARES: Final = 4  # Each topic may spend a quarter of the budget, whatever the others have spent.


def take_ration(
    engine: Engine, now: int, commands: Iterable[Pending], work_max: int, unready: Stored | None = None
) -> dict[str, int]:
    """Gives the engine commands until they have made that much work. Returns, by topic, the offset of the first left.

    Each topic keeps a share, so heartbeats are taken however much work the other topics bring. The topic of
    `unready` is left from that command on.
    """
    spent = Counter[str]()
    cuts: dict[str, int] = {}

    def deliveries() -> Iterator[Delivery]:
        total = work = 0
        for command in commands:
            if command.topic in cuts:
                continue
            if not isinstance(command, Stored):
                yield command
            elif command is unready or (total > work_max and spent[command.topic] * _SHARES > work_max):
                cuts[command.topic] = command.offset
            else:
                yield delivery_of(command)
                before, work = work, engine.recorded_work
                cost = work - before + len(command.value or b"") // (1 if command.topic == CONFIG else _BYTES_A_UNIT)
                spent[command.topic] += cost
                total += cost

    engine.take(now, deliveries())
    return cuts

"""An engine driven in process, through the JSON decoder, so that every string is its own object as in a service."""

import json
from collections.abc import Iterable

from benchmarks.lines import Json
from evenhand.engine import Engine, Outcome, State
from evenhand.model.commands import Delivery
from evenhand.model.messages import Reply
from evenhand.model.quantities import SECOND
from evenhand.wire.json import read_command


def deliveries(lines: Iterable[Json]) -> list[Delivery]:
    return [Delivery(read_command(json.dumps(line).encode())) for line in lines]


def release(app: str, key: str) -> Json:
    return {"kind": "Release", "applicationID": app, "allocationKey": key}


class Driver:
    def __init__(self) -> None:
        self.engine = Engine(State())

    def step(self, lines: Iterable[Json] = (), seconds: float = 0) -> Outcome:
        outcome = self.engine.step(self.engine.state.now + int(seconds * SECOND), deliveries(lines))
        for message in outcome.messages:
            if isinstance(message, Reply) and not message.accepted:
                raise RuntimeError(message.reason)
        return outcome

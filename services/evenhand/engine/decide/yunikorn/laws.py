"""The conditions that a try at preemption rests on."""

from typing import TypeAlias

from evenhand.engine.rules.laws import Gauge, deficit
from evenhand.engine.state.entities import Queue

Condition: TypeAlias = tuple[Gauge, Queue, int, int, int]  # and the offset (with guards), the types, and the answer


class Trace(dict[Condition, None]):
    def probe(self, gauge: Gauge, queue: Queue, offset: int, types: int) -> int:
        answer = (gauge(queue) + offset) & types
        self[gauge, queue, offset, types, answer] = None
        return answer


def unchanged(queue: Queue) -> Condition:
    """A condition that any change beneath the queue upsets. Beneath root that includes any change to a node."""
    return change, queue, 0, 1, 0


def change(queue: Queue) -> int:
    return 1


def promised_room(queue: Queue) -> int:
    """What is left of the guarantee, with claims counted as usage."""
    return deficit(queue) - (queue.promise.claimed if queue.promise else 0)


def room_soon(queue: Queue) -> int:
    return queue.cap.room_soon() if queue.cap else 0

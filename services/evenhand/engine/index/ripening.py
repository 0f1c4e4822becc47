"""When each waiting ask next reaches an age that a rule names."""

from collections.abc import Iterator
from heapq import heappop, heappush

from evenhand.engine.state.entities import Ask


class Ripening:
    """An ask is due at its `ripens_at` only; its other mentions here are left behind, and swept now and then."""

    def __init__(self) -> None:
        self._times: list[int] = []
        self._asks: dict[int, list[Ask]] = {}
        self._mentions = 0
        self._mentions_max = 1024

    def set(self, ask: Ask, time: int | None) -> None:
        if time == ask.ripens_at:
            return
        ask.ripens_at = time
        if time is None:
            return
        if time in self._asks:
            self._asks[time].append(ask)
        else:
            self._asks[time] = [ask]
            heappush(self._times, time)
        self._mentions += 1
        if self._mentions > self._mentions_max:
            self._sweep()

    def _sweep(self) -> None:
        swept = ((time, [ask for ask in asks if ask.ripens_at == time]) for time, asks in self._asks.items())
        self._asks = {time: asks for time, asks in swept if asks}
        self._times = sorted(self._asks)
        self._mentions = sum(map(len, self._asks.values()))
        self._mentions_max = 2 * self._mentions + 1024

    def next_time(self) -> int | None:
        while self._times:
            time = self._times[0]
            asks = self._asks[time]
            while asks:
                if asks[-1].ripens_at == time:
                    return time
                asks.pop()
                self._mentions -= 1
            del self._asks[heappop(self._times)]
        return None

    def due(self, now: int) -> Iterator[Ask]:
        while self._times and self._times[0] <= now:
            time = heappop(self._times)
            asks = self._asks.pop(time)
            self._mentions -= len(asks)
            for ask in asks:
                if ask.ripens_at == time:
                    ask.ripens_at = None
                    yield ask

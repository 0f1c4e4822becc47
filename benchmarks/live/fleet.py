"""Many workers in one process, whose work is over at once: `python -m benchmarks.live.fleet URL COUNT`."""

import asyncio
import sys

import httpx
from prometheus_client import start_http_server

from evenhand.client import Allocation, Client, Runner


class Instant(Runner):
    def __init__(self) -> None:
        self.registered = asyncio.Event()

    async def recover(self) -> list[int]:
        self.registered.set()
        return []

    async def wait(self, allocation_id: int) -> int:
        return 0

    async def start(self, allocation: Allocation) -> None: ...

    async def stop(self, allocation_id: int, seconds: float) -> None: ...

    async def kill(self, allocation_id: int) -> None: ...

    async def renewed(self, seconds: float) -> None: ...

    async def forget(self, allocation_id: int) -> None: ...


async def main(url: str, count: int) -> None:
    async with asyncio.TaskGroup() as group, httpx.AsyncClient(timeout=None) as http:
        runners = [Instant() for _ in range(count)]
        for number, runner in enumerate(runners):
            group.create_task(Client(url=url).work(f"n{number}", {"vcore": 1000}, runner))
            if number % 25 == 24:
                await runner.registered.wait()
        while f"evenhand_gateway_streams {count}.0" not in (await http.get(f"{url}/metrics")).text:
            await asyncio.sleep(0.2)
        server, _ = start_http_server(0, "127.0.0.1")
        print(f"Serving on http://127.0.0.1:{server.server_port}", flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))

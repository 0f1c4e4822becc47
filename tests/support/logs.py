"""Looking into a log."""

import asyncio

from tests.support.waiting import TIMEOUT


async def read_values(reader, count):
    values = []
    async with asyncio.timeout(TIMEOUT):
        while len(values) < count:
            values += [record.value for record in await reader.read(1, count - len(values))]
    return values


async def stored_values(log, topic, end=0):
    """All that the topic holds, up to `end` at least."""
    span = (await log.spans([topic]))[topic]
    async with asyncio.timeout(TIMEOUT), await log.reader({topic: span.start}) as reader:
        return [record.value async for records in reader.read_until({topic: max(end, span.end)}) for record in records]

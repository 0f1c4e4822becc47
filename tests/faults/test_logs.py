import gc

import pytest

from evenhand.bus import CommitFailed, open_bus
from evenhand.model.topics import EVENTS, JOURNAL


async def test_a_fenced_writer_leaves_no_traceback_in_the_log(kafka_url, caplog):
    async with open_bus(kafka_url) as bus:
        log = bus.log("default")
        await log.prepare()
        deposed = await log.writer()
        await log.writer()
        with pytest.raises(CommitFailed):
            await deposed.commit({JOURNAL: [b"entry"], EVENTS: [b"event"]})
    del deposed, log, bus
    gc.collect()  # asyncio reports an exception that nobody took when its future is freed.
    assert [record.getMessage() for record in caplog.records if record.exc_info] == []

"""What a log holds."""

from evenhand.wire import avro


async def stored(log, *topics):
    """Every committed record, topic after topic."""
    ends = await log.ends(topics)
    async with await log.reader(dict.fromkeys(topics, 0)) as reader:
        records = [record async for batch in reader.read_until(ends) for record in batch]
    return sorted(records, key=lambda record: topics.index(record.topic))


async def published(log, *topics):
    return [avro.decode_message(record.value, record.headers) for record in await stored(log, *topics)]

"""The log on Kafka.

Writing goes through aiokafka's producer. Reading and membership send their own requests over aiokafka's
connections, because its consumer creates topics by asking about them, drops records when one fails to decode,
lets one topic's backlog delay the others, and hides why it cannot connect.
"""

import logging

from aiokafka.errors import KafkaError

from evenhand.bus.kafka.log import KafkaBus

__all__ = ["KafkaBus"]

# aiokafka logs every retry as an error. The adapter says once what it waits for.
if logging.getLogger("aiokafka").level == logging.NOTSET:
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


def _is_news(record: logging.LogRecord) -> bool:
    """A failing producer also puts its error into private futures that nobody awaits. The adapter has raised it."""
    from_kafka = isinstance(record.exc_info, tuple) and isinstance(record.exc_info[1], KafkaError)
    return not (from_kafka and str(record.msg).startswith("Future exception was never retrieved"))


logging.getLogger("asyncio").addFilter(_is_news)

"""The log on Kafka.

Writing goes through aiokafka's producer. Reading and membership send their own requests over aiokafka's
connections, because its consumer creates topics by asking about them, drops records when one fails to decode,
lets one topic's backlog delay the others, and hides why it cannot connect.
"""

import logging

from evenhand.bus.kafka.log import KafkaBus

__all__ = ["KafkaBus"]

# aiokafka logs every retry as an error. The adapter says once what it waits for.
if logging.getLogger("aiokafka").level == logging.NOTSET:
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)

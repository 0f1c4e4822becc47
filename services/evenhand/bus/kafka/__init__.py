"""The log on Kafka.

The adapter sends its own requests, with aiokafka's connections, protocol classes and record batches. aiokafka's
consumer creates topics by asking about them, drops records when one fails to decode, and lets one topic's backlog delay
the others. Its producer commits after a failed send, hangs in an outage and ignores quotas. Both hide why they cannot
connect, and write every retry and the login's secrets to the host program's log.
"""

from evenhand.bus.kafka.log import KafkaBus

__all__ = ["KafkaBus"]

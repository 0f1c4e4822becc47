"""Every bound on input and on what the scheduler remembers. Input past a bound is refused; memories forget."""

from typing import Final

AMOUNT_MAX: Final = 2**63 - 1  # Avro and SQL hold amounts, and their sums over a partition, in 64 bits.
RECORD_BYTES_MAX: Final = 1_000_000  # Below Kafka's default `max.message.bytes`.
NAME_LENGTH_MAX: Final = 512  # Four bytes a character still fit a PostgreSQL index entry.
TEXT_LENGTH_MAX: Final = 16_384  # A message, or the value of a tag or attribute.
TAGS_MAX: Final = 256  # Also attributes, groups, and the attributes of a selector.
TAGS_LENGTH_MAX: Final = 65_536  # All of an ask's tags together, since each Allocation repeats them in one record.
SELECTOR_VALUES_MAX: Final = 10_000
GANG_MEMBERS_MAX: Final = 10_000
GANG_LENGTH_MAX: Final = 16_000_000  # Characters of tags, selectors and names, with each member repeating the gang's.
DEVICE_TYPES_MAX: Final = 16  # On one node. An Allocation lists the devices that it takes, in one record.
DEVICES_MAX: Final = 256  # Of one type on one node. The work of placing grows with its square.
RESOURCE_TYPES_MAX: Final = 256  # In use in one partition at one time.
DURATION_SECONDS_MAX: Final = 10 * 365 * 86_400  # Added to the time, it stays within 64 bits of nanoseconds.
QUEUE_DEPTH_MAX: Final = 32
QUEUE_PATH_LENGTH_MAX: Final = 2_200
QUEUES_MAX: Final = 50_000
NODES_MAX: Final = 200_000
APPLICATIONS_MAX: Final = 1_000_000
WAITING_ASKS_MAX: Final = 2_000_000
REASON_LENGTH_MAX: Final = 2_000  # A Reply's reason is cut here.
RESOURCE_TEXT_LENGTH_MAX: Final = 2_000  # Of the amounts that a message quotes. Further types are only counted.
REPLY_WARNINGS_MAX: Final = 20  # The rest are only counted. Each is cut like a reason.
QUERIED_ASKS_MAX: Final = 200_000  # Once the queries of a batch have looked at so many, the rest are answered `busy`.
QUERIED_BYTES_MAX: Final = 8_000_000  # The same for the size of their results.
SYNCED_BYTES_MAX: Final = 8_000_000  # The same for the NodeStates of one node.
COMMAND_IDS_REMEMBERED: Final = 100_000
ENDED_APPLICATIONS_REMEMBERED: Final = 100_000
ENDED_JOBS_REMEMBERED: Final = 100_000  # For `after` and for Query. Each member of a gang counts.
ENDED_MESSAGE_LENGTH_MAX: Final = 200  # So much is remembered of the message with which a job ended.
USAGE_ACCOUNTS_REMEMBERED: Final = 100_000  # Under `fairshare.halflife`: one for each queue, and each user in a leaf.

# For a producer's or node's token. It may also hold no more of any shared limit than it leaves for others.
TOKEN_AMOUNT_MAX: Final = 2**50
TOKEN_RESOURCE_TYPES_MAX: Final = RESOURCE_TYPES_MAX // 2  # Past this, only an operator brings a new type.

# A queues.yaml is loaded inside the scheduler, so none may take long or much memory.
CONFIG_NESTING_MAX: Final = 100  # Each level of queues takes two.
CONFIG_VALUES_MAX: Final = 400_000  # Keys, values, lists and mappings, with every alias written out.
CONFIG_LENGTH_MAX: Final = 4_000_000  # Characters with every alias written out; the same for limits, one a name.
CONFIG_DIRECTIVES_MAX: Final = 100  # libyaml compares each %TAG directive with all before it.
RULES_MAX: Final = 1_000  # Parent rules count too.
EXPRESSIONS_MAX: Final = 256  # Regular expressions in filters.
EXPRESSIONS_LENGTH_MAX: Final = 8_192  # All of them together.
EXPRESSION_BYTES_MAX: Final = 256 * 1024  # What RE2 may use for one compiled expression.
WEIGHT_MAX: Final = 1e18  # Sums of weights stay finite.
WARNINGS_LOGGED_MAX: Final = 1_000  # So many different ones go to a leader's log. Replies still carry the rest.
CONFIG_WARNINGS_MAX: Final = 100  # The rest are only counted.

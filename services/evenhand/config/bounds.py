"""Bounds on a configuration file. It is loaded inside the scheduler, so no file may take long or much memory."""

from typing import Final

NESTING_MAX: Final = 100  # Each level of queues takes two.
VALUES_MAX: Final = 400_000  # Keys, values, lists and mappings, with every alias written out.
EXPANDED_LENGTH_MAX: Final = 4_000_000  # Characters with every alias written out; the same for limits, one a name.
RULES_MAX: Final = 1_000  # Parent rules count too.
EXPRESSIONS_LENGTH_MAX: Final = 8_192  # All of a file's filter expressions together.
EXPRESSION_BYTES_MAX: Final = 256 * 1024  # What RE2 may use for one compiled expression.
WEIGHT_MAX: Final = 1e18  # Sums of weights stay finite.
WARNINGS_MAX: Final = 100  # The rest are only counted.

"""Bounds on a configuration file. It is loaded inside the scheduler, so no file may take long or much memory."""

from typing import Final

CONFIG_NESTING_MAX: Final = 100  # Each level of queues takes two.
CONFIG_VALUES_MAX: Final = 400_000  # Keys, values, lists and mappings, with every alias written out.
CONFIG_LENGTH_MAX: Final = 4_000_000  # Characters with every alias written out; the same for limits, one a name.
CONFIG_DIRECTIVES_MAX: Final = 100  # libyaml compares each %TAG directive with all before it.
RULES_MAX: Final = 1_000  # Parent rules count too.
EXPRESSIONS_MAX: Final = 256  # Regular expressions in filters.
EXPRESSIONS_LENGTH_MAX: Final = 8_192  # All of them together.
EXPRESSION_BYTES_MAX: Final = 256 * 1024  # What RE2 may use for one compiled expression.
WEIGHT_MAX: Final = 1e18  # Sums of weights stay finite.
CONFIG_WARNINGS_MAX: Final = 100  # The rest are only counted.

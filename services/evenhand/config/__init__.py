"""YuniKorn's queues.yaml, turned into validated values."""

from evenhand.config.loading import load, load_file, partition_of

__all__ = ["load", "load_file", "partition_of"]

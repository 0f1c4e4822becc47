"""Keeping a partition for years: backup, restore and prune."""

"""Evenhand, an event-sourced cluster scheduler.

The public Python API is `evenhand.client`, `evenhand.audit` and `evenhand.testing`.
"""

__version__ = "0.2.0"

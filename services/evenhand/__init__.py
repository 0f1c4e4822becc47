"""Evenhand, an event-sourced cluster scheduler. The public Python API is `evenhand.client` and `evenhand.testing`."""

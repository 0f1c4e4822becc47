"""The service that publishes each step of each job, for consumers that scale as Kafka's do."""

from evenhand.feed.service import Feed, Settings, Status

__all__ = ["Feed", "Settings", "Status"]

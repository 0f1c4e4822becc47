"""The service that keeps history in SQL."""

from evenhand.projector.service import Projector, Status, serve

__all__ = ["Projector", "Status", "serve"]

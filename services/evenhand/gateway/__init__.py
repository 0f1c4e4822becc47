"""The HTTP gateway: commands, streams and the audit for those who have no access to the log or the database."""

from evenhand.gateway.service import serving

__all__ = ["serving"]

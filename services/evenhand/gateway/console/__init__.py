"""The read-only web console: pages that are rendered on the server from the audit's answers."""

from evenhand.gateway.console.routes import router

__all__ = ["router"]

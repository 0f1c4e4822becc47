"""The read-only web console: pages that are rendered on the server from the audit's answers."""

from evenhand.gateway.console.routes import no_such_page, router

__all__ = ["no_such_page", "router"]

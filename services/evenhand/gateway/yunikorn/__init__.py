"""Apache YuniKorn's read routes, so that what was written for them goes on working. Amounts are in stored units."""

from evenhand.gateway.yunikorn.routes import router

__all__ = ["router"]

"""History in SQL: its tables, and the rows that facts become."""

from evenhand.history.database import Database, DatabaseUnavailable, open_database

__all__ = ["Database", "DatabaseUnavailable", "open_database"]

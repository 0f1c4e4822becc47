"""The story of an ask: why it waited, and how it ended."""

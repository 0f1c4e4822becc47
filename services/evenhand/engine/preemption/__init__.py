"""Choosing victims: between queues (`laws`, `trial`, `search`), on a required node, and for a lowered quota."""

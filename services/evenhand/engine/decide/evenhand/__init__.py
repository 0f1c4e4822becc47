"""Deciding by Evenhand's own rules. `decider.py` has the order of the steps."""

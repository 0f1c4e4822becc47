"""Decisions by YuniKorn's rules, which consider one ask on one node at a time."""

"""Quantities, commands, messages and limits: the vocabulary that every other layer shares."""

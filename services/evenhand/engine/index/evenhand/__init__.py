"""The index for Evenhand's own rules. `index.py` joins its parts."""

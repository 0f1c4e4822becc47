"""The index for YuniKorn's rules."""

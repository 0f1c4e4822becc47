"""Questions that need the log or the engine: `whatif`, `verify` and `rebuild`."""

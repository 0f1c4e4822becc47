"""Questions that SQL answers: the state at a moment, lists and sums."""

"""What the benchmarks of real processes on a real broker share."""

"""Benchmarks. Each compares within one run; `python -m benchmarks --help` lists them."""

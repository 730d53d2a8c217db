"""Benchmarks. Each module in `__main__.SECTIONS` has `run_benchmarks()`, which yields `Measurement`s."""

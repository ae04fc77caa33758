"""Table definitions and benchmarks."""

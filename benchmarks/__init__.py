"""Speed and memory benchmarks, each with its baseline and its target.

A benchmark is a module with ``run_benchmark(arguments)``, which yields ``BenchmarkTable`` objects.
Patches name their targets as dotted strings, which tests/benchmarks/test_imports.py resolves.
"""

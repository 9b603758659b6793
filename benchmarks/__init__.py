"""Each feature beside its peers, timed in one run: `python -m benchmarks`."""

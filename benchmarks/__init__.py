"""Timings of the product and its peers. See docs/benchmarks.md."""

from pathlib import Path

RESULTS = Path("benchmark-results")

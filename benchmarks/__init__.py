"""Timings and full-size runs. Each script is run from the checkout as `python -m benchmarks.NAME`."""

"""Workloads as pairs of `*_ours` and `*_theirs` functions, which `benchmarks.peers` calls by name in subprocesses."""

"""General utilities: logging, files, signals, threads and resource limits."""

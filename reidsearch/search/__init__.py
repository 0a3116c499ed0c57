"""Searches, sweeps and confirmations: which trials run, and their record. The only package that imports Optuna."""

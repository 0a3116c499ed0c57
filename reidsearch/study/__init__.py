"""Persistence of a study: its directory, and what can be read from it without Ray, Optuna or torch."""

"""Optuna samplers, and the conversion between trials and Optuna's types."""

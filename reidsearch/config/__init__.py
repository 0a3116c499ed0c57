"""Typed configuration: recipes, search spaces and sweeps, and the YAML files that define them."""

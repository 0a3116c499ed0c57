"""Upgrades of stored studies, configs and models. No other package knows an older format."""

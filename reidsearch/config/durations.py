"""Parsing of durations."""

import re

from reidsearch.errors import UserError


def parse_duration(text: str) -> float:
    """Return the seconds in `text`, such as 90s, 45m or 1h30m. Raise UserError if it is not a duration."""
    unit_seconds = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    if not re.fullmatch(r"(\d+(\.\d+)?[smhd])+", text):
        raise UserError(f"{text!r} is not a duration. Use the units s, m, h and d, as in 90s, 45m or 1h30m.")
    return sum(float(amount) * unit_seconds[unit] for amount, unit in re.findall(r"([\d.]+)([smhd])", text))

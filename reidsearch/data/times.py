"""Parse a table's time column into seconds."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

from reidsearch.data.labels import is_missing, parse_number

_CLOCK_TIME = re.compile(r"(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))?(?: ?([AP])M)?$", re.IGNORECASE)
_DATE_AND_CLOCK_TIME = re.compile(rf"(.+?) ({_CLOCK_TIME.pattern})", re.IGNORECASE)
_MIDNIGHT = re.compile(r"(?<=\d)[ T](0?0:00(:00(\.0+)?)?(Z|[+-][\d:]+)?|12:00(:00)? ?AM)$", re.IGNORECASE)
_COMPACT_TIMESTAMP = re.compile(r"(19|20)\d{12}")
"""YYYYMMDDhhmmss. As Unix milliseconds, such a number would be centuries in the future."""
_SERIAL_DATE = re.compile(r"(3[7-9]|[45]\d)\d{3}[.,]\d{4,}")
"""Days since 1900, as spreadsheets count this century's dates."""
_DATE_FORMATS = {
    "year first": ("%Y %m %d",),
    "day first": ("%d %m %Y", "%d %m %y", "%d %b %Y", "%d %b %y", "%d %B %Y"),
    "month first": ("%m %d %Y", "%m %d %y", "%b %d %Y", "%B %d %Y"),
}
_MAX_UNIX_SECONDS = 1e11
"""Larger numbers are Unix times in milliseconds, microseconds or nanoseconds."""


def parse_times(cells: Sequence[str], title: str) -> tuple[list[float], str]:
    """Parse a column with the one format that fits most of its `cells`. `title` may name the unit, as `time_ms` does.

    Returns each cell in seconds, NaN where it is empty or invalid, and the format's name. A date with no time of day
    is invalid: it cannot tell which images are seconds apart.
    """
    in_milliseconds = bool(re.search(r"(ms|msec|millis(econds)?)\W*$", title, re.IGNORECASE))
    parsers: dict[str, Callable[[str], float]] = {
        "YYYYMMDDhhmmss": _parse_compact_timestamp,
        "milliseconds" if in_milliseconds else "seconds": partial(_parse_elapsed, in_milliseconds=in_milliseconds),
        "ISO 8601": _parse_iso,
        **{name: partial(_parse_date_and_clock, date_formats=formats) for name, formats in _DATE_FORMATS.items()},
    }
    distinct_cells = {cell for cell in cells if not is_missing(cell)}
    best_name = ""
    best_seconds: dict[str, float] = {}
    for name, parse in parsers.items():
        seconds = {cell: value for cell in distinct_cells if math.isfinite(value := parse(cell))}
        if len(seconds) > len(best_seconds):
            best_name, best_seconds = name, seconds
        if len(seconds) == len(distinct_cells):
            break
    return [best_seconds.get(cell, math.nan) for cell in cells], best_name


def strip_midnight(cells: Sequence[str]) -> list[str]:
    """Remove the time of day from `cells` if it is always midnight, which is how pandas and spreadsheets save dates."""
    if all(_MIDNIGHT.search(cell) or is_missing(cell) for cell in cells):
        return [_MIDNIGHT.sub("", cell) for cell in cells]
    return list(cells)


def are_serial_dates(cells: Sequence[str], title: str) -> bool:
    """Return whether a column whose `title` names no unit looks like a spreadsheet's serial dates."""
    has_unit = bool(re.search(r"(s|sec)\W*$", title, re.IGNORECASE))
    return not has_unit and 2 * sum(bool(_SERIAL_DATE.fullmatch(cell)) for cell in cells) > sum(map(bool, cells))


def _parse_compact_timestamp(text: str) -> float:
    return _parse_iso(f"{text[:8]}T{text[8:]}") if _COMPACT_TIMESTAMP.fullmatch(text) else math.nan


def _parse_elapsed(text: str, in_milliseconds: bool) -> float:
    if match := _CLOCK_TIME.match(text):
        return _convert_clock_time(match)
    seconds = parse_number(text) / (1000 if in_milliseconds else 1)
    while _MAX_UNIX_SECONDS < seconds < math.inf:
        seconds /= 1000
    return seconds


def _parse_iso(text: str) -> float:
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp() if len(text) > len("2000-01-01") else math.nan


def _parse_date_and_clock(text: str, date_formats: Sequence[str]) -> float:
    if date_and_clock := _DATE_AND_CLOCK_TIME.fullmatch(text):
        date, match = date_and_clock[1], _CLOCK_TIME.match(date_and_clock[2])
        assert match
        for date_format in date_formats:
            try:
                midnight = datetime.strptime(re.sub(r"\W", " ", date).strip(), date_format).replace(tzinfo=UTC)
            except ValueError:
                continue
            return midnight.timestamp() + _convert_clock_time(match)
    return math.nan


def _convert_clock_time(match: re.Match[str]) -> float:
    hours = int(match[1]) % 12 + 12 * (match[4].upper() == "P") if match[4] else int(match[1])
    return 3600 * hours + 60 * int(match[2]) + parse_number(match[3] or "0")

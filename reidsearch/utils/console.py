"""Logging and progress on standard error: live on a terminal, plain lines elsewhere."""

import logging
import re
import time
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, TextIO, TypeVar

from rich.console import Console

T = TypeVar("T")

console = Console(stderr=True, markup=False, emoji=False, highlight=False)

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""C0 and C1 controls, Unicode line separators, and the characters that override the direction of text."""


def escape_control_characters(text: str, *, keep: str = "") -> str:
    r"""Replace each control character that is not in `keep` with its \uXXXX escape, which JSON decodes again."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0] if match[0] in keep else f"\\u{ord(match[0]):04x}", text)


class EscapingStream:
    """Wraps standard output, so that no `print` can pass a terminal escape sequence from the data to the terminal."""

    def __init__(self, stream: TextIO) -> None:
        self.rich_proxied_file = stream
        """Rich writes to this attribute directly, so its own styles are not escaped."""

    def write(self, text: str) -> int:
        self.rich_proxied_file.write(escape_control_characters(text, keep="\n\t"))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.rich_proxied_file, name)


def redact_credentials(text: str) -> str:
    """Return `text` with the credentials of every URL replaced by ***."""
    text = re.sub(r"(?<=://)([^\s/@:]*:(?!\d+(/|\s|$))\S*|[^\s/]*)@", "***@", text)
    # MLflow's viewStateShareKey names a saved view, and is no secret.
    return re.sub(r"(?i)([?&](?!viewStateShareKey=)[\w-]*(password|secret|token|key)[\w-]*=)[^&\s]+", r"\1***", text)


class _ConsoleHandler(logging.Handler):
    """Writes records to standard error, above any live display, without credentials or control characters."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(escape_control_characters(redact_credentials(self.format(record)), keep="\n\t"), soft_wrap=True)


_package_logger = logging.getLogger("reidsearch")
_package_logger.addHandler(_ConsoleHandler())
_package_logger.propagate = False
if _package_logger.level == logging.NOTSET:
    _package_logger.setLevel(logging.INFO)


def get_logger(name: str) -> logging.Logger:
    """Return the logger of the module `name`. Importing this function installs the package's handler."""
    return logging.getLogger(name)


@cache
def warn_once(message: str) -> None:
    """Log `message` as a warning, the first time that this process sees it."""
    _package_logger.warning(message)


def track_progress(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yield the `total` `items`, with a progress bar on a terminal and a log line every 5 seconds elsewhere."""
    if console.is_terminal and _package_logger.isEnabledFor(logging.INFO):
        from rich.progress import track

        yield from track(items, escape_control_characters(description), total, console=console, transient=True)
        return
    last_log_time = time.monotonic()
    for done_count, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last_log_time > 5:
            last_log_time = time.monotonic()
            _package_logger.info(f"{description}: {done_count / total:.0%}")


def format_duration(seconds: float) -> str:
    """Return `seconds` in the form 45s, 3m05s or 1h30m."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"

"""Path arguments of the API."""

from pathlib import Path

StrPath = str | Path


def resolve_output_directory(out: StrPath | None, name: StrPath, suffix: str = "") -> Path:
    """Return `out` as an absolute path. If it is None, return runs/ joined with the stem of `name` and `suffix`."""
    return Path(out or Path("runs") / f"{Path(name).stem}{suffix}").expanduser().resolve()

"""Backup of a damaged file before it is rebuilt."""

import itertools
import shutil
from pathlib import Path

from reidsearch.utils.console import get_logger

logger = get_logger(__name__)


def back_up_damaged_file(file: Path, recovery: str) -> None:
    """Copy `file` to NAME.damaged, or to NAME.damaged-2 and so on if that exists, and report it.

    `recovery` is a sentence that says what happens next, such as "It is rebuilt from the database."
    """
    suffixes = itertools.chain([".damaged"], (f".damaged-{number}" for number in itertools.count(2)))
    backup = next(path for suffix in suffixes if not (path := file.with_name(file.name + suffix)).exists())
    shutil.copyfile(file, backup)
    logger.warning(f"{file} is damaged, and is backed up as {backup.name}. {recovery}")

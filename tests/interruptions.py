"""Every state in which a killed process could leave a directory."""

import os
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from reidsearch.training import directory_swap


@contextmanager
def copy_before_each_write(directory, copies_directory):
    """Yield a list that gains a copy of `directory` before each rename or deletion in it, and one at the end."""
    copies = []

    def copy_directory():
        copies.append(shutil.copytree(directory, copies_directory / str(len(copies))))

    def wrap(function):
        def copy_and_call(path, *arguments, **options):
            if Path(os.fsdecode(path)).is_relative_to(directory):
                copy_directory()
            return function(path, *arguments, **options)

        return copy_and_call

    with ExitStack() as stack:
        for module, name in [(os, "rename"), (os, "replace"), (os, "unlink"), (directory_swap, "_exchange_paths")]:
            stack.enter_context(patch.object(module, name, wrap(getattr(module, name))))
        yield copies
    copy_directory()


def read_files(directory):
    """Return the content of each file under `directory`, by its relative path."""
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}

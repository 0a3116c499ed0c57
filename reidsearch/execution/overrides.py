"""Temporary overrides of attributes and environment variables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager


@contextmanager
def override_attributes(target: object, **values: object) -> Iterator[None]:
    """Set attributes of `target` for the duration of the block. Raise AttributeError if one does not exist."""
    with ExitStack() as stack:
        for name, value in values.items():
            stack.callback(setattr, target, name, getattr(target, name))
            setattr(target, name, value)
        yield


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment `variables` for the duration of the block.

    On exit the entire environment is restored, including variables that the block itself changed.
    """
    original = dict(os.environ)
    try:
        os.environ.update(variables)
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)

"""docs/api.md is generated from complete docstrings."""

import inspect

import docstring_parser
import pytest

from docs.generate_api import PAGE, generate_page
from reidsearch import api

FUNCTION_NAMES = [name for name in api.__all__ if inspect.isfunction(getattr(api, name))]


def parse_docstring(name):
    return docstring_parser.parse(getattr(api, name).__doc__, docstring_parser.Style.NUMPYDOC)


def test_committed_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == generate_page(), "Run `python docs/generate_api.py`."


def test_page_has_every_api_function():
    page = generate_page()
    assert [name for name in FUNCTION_NAMES if f"### `{name}`" not in page] == []


@pytest.mark.parametrize("name", [*FUNCTION_NAMES, "Launch"])
def test_docstring_describes_every_parameter(name):
    documented_names = [parameter.arg_name for parameter in parse_docstring(name).params if parameter.description]
    assert documented_names == list(inspect.signature(getattr(api, name)).parameters)


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_docstring_describes_result(name):
    assert parse_docstring(name).returns.description

"""Generate docs/api.md from the docstrings of `reidsearch.api`.

python docs/generate_api.py
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import docstring_parser

from reidsearch import api
from reidsearch.inference.gallery import Gallery, Threshold
from reidsearch.inference.model import Model

PAGE = Path(__file__).with_name("api.md")

_INTRODUCTION = """\
<!-- Generated from the docstrings by `python docs/generate_api.py`. Do not edit. -->

# API reference

```python
from reidsearch import api
```

{package_docstring}

The functions work in a notebook and can be called repeatedly. They use a Ray instance that you have started, without
shutting it down, and restore torch's thread count and CPU random state. Messages go to standard error through the
logger `reidsearch`, whose level is `INFO` by default. [Extending](extending.md#a-loss) has an example."""

_FUNCTIONS_BY_SECTION: dict[str, list[Callable[..., Any]]] = {
    "Running studies": [api.auto, api.search, api.sweep, api.confirm],
    "Reading studies": [api.load_study, api.open_study, api.export, api.report, api.share],
    "Models": [api.train, api.load_model, api.embed, api.evaluate, api.export_onnx, api.tracker_config],
    "Matching": [api.match, api.enrol, api.calibrate, api.audit_data, api.group],
    "Data": [api.check_data, api.crop_data, api.cache],
}
_MEMBERS_BY_CLASS: dict[type, list[str]] = {
    api.Launch: [],
    Model: ["embed", "calibration"],
    Gallery: ["match", "threshold"],
    Threshold: [],
}


def _join_lines(text: str | None) -> str:
    return " ".join((text or "").split())


def _format_signature(name: str, function: Callable[..., Any]) -> str:
    """Return a code block with the call signature, without annotations or `self`."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    signature = str(inspect.Signature(parameters)).replace(repr(api.Launch()), "Launch()")
    return f"```python\n{name}{signature}\n```"


def _format_docstring(documented_object: object) -> list[str]:
    """Return the Markdown paragraphs for the numpydoc docstring of `documented_object`."""
    docstring = docstring_parser.parse(inspect.getdoc(documented_object) or "", docstring_parser.Style.NUMPYDOC)
    paragraphs = [(docstring.description or "").strip()]
    for kind, title in (("param", "Parameter"), ("attribute", "Attribute")):
        rows = [
            f"| `{parameter.arg_name}` | {_join_lines(parameter.description)} |"
            for parameter in docstring.params
            if parameter.args[0] == kind
        ]
        if rows:
            paragraphs.append("\n".join([f"| {title} | Description |", "| --- | --- |", *rows]))
    for title, entries in (("Returns", docstring.many_returns), ("Raises", docstring.raises)):
        paragraphs += [f"**{title}** `{entry.type_name}`: {_join_lines(entry.description)}" for entry in entries]
    return paragraphs


def _format_entry(name: str, documented_object: Any) -> list[str]:
    """Return the heading, signature and docstring. Classes that only the API constructs get no signature."""
    has_signature = inspect.isfunction(documented_object) or name in api.__all__
    signature = [_format_signature(name, documented_object)] if has_signature else []
    return [f"### `{name}`", *signature, *_format_docstring(documented_object)]


def generate_page() -> str:
    """Return the Markdown text of the API reference."""
    index = ["| Section | Contents |", "| --- | --- |"]
    paragraphs = []
    for section, members in (_FUNCTIONS_BY_SECTION | {"Classes": list(_MEMBERS_BY_CLASS)}).items():
        links = ", ".join(f"[`{member.__name__}`](#{member.__name__.lower()})" for member in members)
        index.append(f"| {section} | {links} |")
        paragraphs.append(f"## {section}")
        for member in members:
            paragraphs += _format_entry(member.__name__, member)
            for attribute in _MEMBERS_BY_CLASS.get(member, []):
                paragraphs += _format_entry(f"{member.__name__}.{attribute}", getattr(member, attribute))
    introduction = _INTRODUCTION.format(package_docstring=inspect.getdoc(api))
    return "\n\n".join([introduction, "\n".join(index), *paragraphs]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generate_page(), encoding="utf-8")

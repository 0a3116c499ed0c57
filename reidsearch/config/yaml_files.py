"""Safe reading and writing of YAML, with size limits and intuitive number syntax."""

import re
from pathlib import Path
from typing import Any

import yaml

from reidsearch.errors import UserError

MAX_BYTES = 1_000_000
MAX_NODES = 100_000


class _Loader(yaml.SafeLoader):
    """A safe loader that rejects duplicate and non-scalar keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be a scalar", problem_mark=key.start_mark)
            if key.value in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-3 as a string and 010 as octal.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))


def parse_yaml(text: str | bytes, source: object) -> Any:
    """Parse the YAML `text`. Raise UserError, naming `source`, if it is invalid or its aliases expand too far."""
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        _check_expansion(root, source)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = f"{error.context}, {error.problem}" if str(error.problem).startswith("but") else error.problem
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(problem) else ""
        raise UserError(f"{source}{line}: not valid YAML: {problem}.{hint}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not valid YAML in UTF-8: {error}") from None
    except (
        RecursionError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:  # a value does not match its tag
        raise UserError(f"{source} is not valid YAML: {error}") from None


def _check_expansion(root: yaml.Node, source: object) -> None:
    """Raise UserError if the document is too large with its aliases expanded, including those in keys and merges."""
    pending, node_count, character_count = [root], 1, 0
    while pending:
        node = pending.pop()
        if isinstance(node, yaml.ScalarNode):
            character_count += len(node.value)
        else:
            children = (
                [child for pair in node.value for child in pair] if isinstance(node, yaml.MappingNode) else node.value
            )
            node_count += len(children)
            pending += children
        if node_count > MAX_NODES or character_count > MAX_BYTES:
            raise UserError(
                f"{source} expands to more than {MAX_NODES:,} values or {MAX_BYTES:,} bytes. Remove its nested aliases."
            )


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in the YAML file `path`. Raise UserError if it is too large, invalid or not a mapping."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a YAML file. Check the path.")
    value = parse_yaml(path.read_bytes(), path)
    if not isinstance(value, dict):
        raise UserError(f"{path} must contain a mapping of keys to values, such as `recipe: ratio`.")
    return value


class _Dumper(yaml.SafeDumper):
    yaml_implicit_resolvers = _Loader.yaml_implicit_resolvers


_Dumper.add_representer(list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True))


def dump_yaml(value: Any) -> str:
    """Return `value` as YAML that `parse_yaml` reads back, in key order and with lists on one line."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)

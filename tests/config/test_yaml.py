import pytest

from reidsearch.config.yaml_files import parse_yaml
from reidsearch.errors import UserError

LISTS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(12))
TEXTS = f"a: &a {'x' * 5000}\nb: [{'*a, ' * 5000}]"


@pytest.mark.parametrize(
    "text", [LISTS + "? *a12\n: 1", MERGES, TEXTS, "&a [*a]"], ids=["key", "merge", "text", "loop"]
)
def test_parse_yaml_rejects_alias_bomb(text):
    with pytest.raises(UserError, match="nested aliases"):
        parse_yaml(text, "bomb.yaml")


@pytest.mark.parametrize(
    "text", ["[a]: 1", "a: !!bool x", "a: !!timestamp x", "a: !!int [1]", "a: !!map x", "a: 2020-13-45"]
)
def test_parse_yaml_rejects_invalid_key_or_tagged_value(text):
    with pytest.raises(UserError, match="not valid YAML"):
        parse_yaml(text, "bad.yaml")


def test_parse_yaml_resolves_aliases_and_merges():
    assert parse_yaml("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", "good.yaml")["b"] == {"x": 1, "y": 3}

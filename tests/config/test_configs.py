import jsonschema
import pytest

from reidsearch.config.catalogue import build_json_schema, list_searchable_keys
from reidsearch.config.durations import parse_duration
from reidsearch.config.keys import get_effective_values, to_document
from reidsearch.config.recipes import list_builtin_files, load_config, parse_assignments
from reidsearch.config.space import load_space
from reidsearch.config.sweep import load_sweep
from reidsearch.config.yaml_files import dump_yaml, read_yaml
from reidsearch.errors import UserError
from reidsearch.utils.console import redact_credentials
from tests.helpers import write_space


@pytest.mark.parametrize("name", list_builtin_files("recipes"))
def test_exported_recipe_loads_with_same_values(name, tmp_path):
    values = get_effective_values(load_config(name))
    (tmp_path / "out.yaml").write_text(dump_yaml(to_document(values)))
    assert get_effective_values(load_config(tmp_path / "out.yaml")) == values


@pytest.mark.parametrize(("directory", "kind"), [("recipes", "config"), ("spaces", "space"), ("sweeps", "sweep")])
def test_builtin_files_match_json_schema(directory, kind):
    validator = jsonschema.Draft202012Validator(build_json_schema(kind))
    validator.check_schema(validator.schema)
    for file in list_builtin_files(directory).values():
        validator.validate(read_yaml(file))


def test_exported_recipes_match_json_schema():
    validator = jsonschema.Draft202012Validator(build_json_schema("config"))
    for name in list_builtin_files("recipes"):
        validator.validate(to_document(get_effective_values(load_config(name))))


@pytest.mark.parametrize("name", list_builtin_files("spaces"))
def test_builtin_space_contains_its_recipe(name):
    space, _ = load_space(name, None, None)
    assert all(
        space.search[key].contains_value(value) for key, value in space.get_params(space.build_config({})).items()
    )


@pytest.mark.parametrize("name", list_builtin_files("sweeps"))
def test_builtin_sweep_at_cpu_size_keeps_conditions_with_few_steps(name):
    full, small = (load_sweep(name, None, [], cpu_size)[0] for cpu_size in (False, True))
    assert len(full.conditions) == len(small.conditions)
    assert all(option.config["train.steps"] <= 1000 for condition in small.conditions for option in condition.options)


def test_json_schema_rejects_misspelt_key():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"recipe": "ratio", "search": {"train.lrr": [1]}}, build_json_schema("space"))


@pytest.mark.parametrize(
    ("search", "recipe", "message"),
    [
        ({"loss.ratio.wieght": [1, 2]}, "ratio", "Did you mean loss.ratio.weight"),
        ({"loss.circle.margin": [0.1, 0.2]}, "bot", "no effect: it needs circle in loss.terms"),
        ({"train.momentum": [0.5, 0.9]}, "bot", "needs train.optimizer: sgd"),
        ({"train.lr": {"low": 0.1, "high": 0.01}}, "bot", "must be below high"),
        ({"train.lr": {"low": 0, "high": 0.01, "log": True}}, "bot", "log range"),
        ({"train.lr": {"low": 0.1, "hihg": 1}}, "bot", "Did you mean high"),
        ({"loss.ohem.keep": {"low": 0.5, "high": 1.5}}, "ratio", "less than or equal to 1"),
        ({"train.images": {"low": 1.5, "high": 4}}, "ratio", "must be integers"),
        ({"train.lr": {"low": 1e-4, "high": 1, "step": 1e-9}}, "bot", "over 1,000,000 values"),
        ({"train.seed": [1, 2]}, "ratio", "cannot be searched"),
        ({"train.lr": 0.1}, "ratio", "list of choices"),
        ({"loss.terms": ["lmcl", "arcfase"]}, "ratio", "Did you mean arcface"),
        ({"loss.terms": ["lmcl", "arcface"], "loss.lmcl.margin": [-1, 1]}, "ratio", "loss.lmcl.margin: Input should"),
    ],
)
def test_invalid_space_is_rejected_with_cause(tmp_path, search, recipe, message):
    with pytest.raises(UserError, match=message):
        load_space(write_space(tmp_path, search, {"input.crop": None}, recipe), None, None)


@pytest.mark.parametrize(
    ("recipe", "overrides", "message"),
    [
        ("bot", {"loss.terms": "triplet+ratio"}, "ratio needs an identity loss"),
        ("bot", {"loss.terms": "lmcl+arcface"}, "share one classifier"),
        ("bot", {"model.pooling": "gme"}, "Did you mean gem"),
        ("bot", {"model.gem_power": 2}, "needs model.pooling: gem"),
        ("bot", {"model.branches": "backbone"}, "needs pose_triplet in loss.terms"),
        ("bot", {"input.erase": 2}, "input.erase: Input should be less"),
        ("bot", {"train.images": 10**9}, "less than or equal"),
        ("bot", {"train.images": 1}, "train.images of at least 2"),
        ("bot", {"loss.terms": "pose_triplet"}, "FC transfer"),
        ("bot", {"loss.ratio.weight": 2}, "no effect"),
        ("bot", {"rerank.k1": 5}, "rerank.enabled"),
        ("bot", {"train.lr": float("nan")}, "finite"),
        ("tvtr", {"train.images": 3}, "even"),
        ("ratoi", {}, "Did you mean ratio"),
    ],
)
def test_invalid_config_is_rejected_with_cause(recipe, overrides, message):
    with pytest.raises(UserError, match=message):
        load_config(recipe, overrides)


def test_space_file_accepts_bom_crlf_and_exponent_notation(tmp_path):
    text = "\ufeffrecipe: ratio\r\nset: {train.steps: 0100}\r\nsearch:\r\n  train.lr: [1e-3, 1.0e-3, 2E-3]  # λ\r\n"
    (tmp_path / "space.yaml").write_bytes(text.encode())
    space, _ = load_space(tmp_path / "space.yaml", parse_assignments(["train.weight_decay=5e-4"]), None)
    assert space.search["train.lr"].values == [0.001, 0.002]
    assert (space.base["train.steps"], space.base["train.weight_decay"]) == (100, 0.0005)


ALIAS_BOMB = "a: &a0 [1, 1]\n" + "".join(f"k{n}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {lr: 1}\ntrain: {steps: 2}", "line 2.*given twice"),
        ("train: {lr: 1}\ntrain.lr: 2", "given twice"),
        ("train: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("train:\n\tlr: 1", "line 2"),
        (ALIAS_BOMB, "expands to more than"),
        ("#" * 1_000_001, "over the limit"),
        ("", "mapping of keys to values"),
        ("format: 99", "Upgrade"),
        ("recipe: config.yaml", "inherits from itself"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_config_file_is_rejected_with_cause(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "config.yaml")


def test_params_omit_keys_of_unselected_loss():
    space, _ = load_space("families", None, None)
    point = {"loss.terms": "lmcl", "loss.lmcl.margin": 0.3, "loss.arcface.margin": 0.2, "train.lr": 0.01}
    assert space.get_params(space.build_config(point)) == {
        "loss.terms": "lmcl",
        "loss.lmcl.margin": 0.3,
        "train.lr": 0.01,
    }


def test_searchable_key_has_symbol_value_and_range():
    keys = {key.key: key for key in list_searchable_keys(load_config("ratio"))}
    assert keys["loss.ratio.weight"][1:4] == ("λ", 1.0, "≥ 0")


def test_searchable_keys_omit_disabled_losses():
    assert "loss.triplet.margin" not in {key.key for key in list_searchable_keys(load_config("ratio"))}


def test_parse_duration_sums_units():
    assert parse_duration("1h30m") == 5400


def test_parse_duration_rejects_number_without_unit():
    with pytest.raises(UserError, match="not a duration"):
        parse_duration("2")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://me:p@ss/w0rd@host:5432/db", "postgresql://***@host:5432/db"),
        ("https://token@host/x", "https://***@host/x"),
        ("postgresql://host/db?user=me&password=x1", "postgresql://host/db?user=me&password=***"),
        ("http://host:5000/a@b", "http://host:5000/a@b"),
    ],
)
def test_url_credentials_are_redacted(url, expected):
    assert redact_credentials(f"at {url} now") == f"at {expected} now"

"""Searches and sweeps over `train.images` (K) at a constant batch size."""

import json

import pytest
import yaml

from reidsearch import api
from reidsearch.config.recipes import list_builtin_files
from reidsearch.config.space import load_space
from reidsearch.config.sweep import load_sweep
from reidsearch.search.batch_size import fit_space_to_data, fit_sweep_to_data
from reidsearch.study.best_trial import format_export
from reidsearch.training.workload import WorkloadFactory
from tests.helpers import LR, TINY, create_trainer, write_space, write_yaml
from tests.simulation import simulate_search

RECIPE = {"train.identities": 16, "train.images": 4, "train.steps": 1000}
IMAGES = {"train.images": [2, 4, 8]}


def get_shape(config):
    return config.train.identities, config.train.images, config.train.steps


def get_flat_shape(values):
    return tuple(values[key] for key in RECIPE)


def load_test_space(directory, search=IMAGES, overrides=None, **options):
    return load_space(write_space(directory, search, RECIPE | (overrides or {}), **options), None, None)[0]


def load_test_sweep(directory, data=(), **content):
    return load_sweep(
        write_yaml(directory / "s.yaml", recipe="ratio-cpu", set=TINY | RECIPE, **content), {}, data, False
    )[0]


@pytest.mark.parametrize("name", list_builtin_files("spaces"))
def test_builtin_space_has_one_batch_size_and_step_count(name):
    configs = load_space(name, None, None)[0].build_boundary_configs()
    batch_sizes = {config.train.identities and config.train.identities * config.train.images for config in configs}
    assert len(batch_sizes) == 1
    assert len({config.train.steps for config in configs}) == 1


@pytest.mark.parametrize(
    ("images", "expected"), [(4, (16, 4, 1000)), (8, (8, 8, 1000)), (6, (11, 6, 970)), (64, (2, 64, 500))]
)
def test_searched_images_train_on_the_recipes_image_count(tmp_path, images, expected):
    space = load_test_space(tmp_path, {"train.images": {"low": 2, "high": 64}})
    assert get_shape(space.build_config({"train.images": images})) == expected


def test_null_identities_count_as_the_default(tmp_path):
    space = load_test_space(tmp_path, overrides={"train.identities": None})
    assert get_shape(space.build_config({"train.images": 8})) == (8, 8, 1000)


def test_searched_steps_are_not_rescaled(tmp_path):
    space = load_test_space(tmp_path, {"train.images": [4, 6], "train.steps": [100, 200]})
    assert get_shape(space.build_config({"train.images": 6, "train.steps": 200})) == (11, 6, 200)


def test_searched_identities_are_not_derived(tmp_path):
    space = load_test_space(tmp_path, IMAGES | {"train.identities": [4, 16]})
    assert get_shape(space.build_config({"train.images": 8, "train.identities": 16})) == (16, 8, 1000)


@pytest.mark.parametrize("options", [{"constant_batch_size": False}, {"format": 2}])
def test_identities_stay_fixed_on_request_or_in_an_older_file(tmp_path, options):
    assert get_shape(load_test_space(tmp_path, **options).build_config({"train.images": 8})) == (16, 8, 1000)


def test_study_that_began_in_format_2_keeps_its_identities(tmp_path):
    space, _ = load_space(write_space(tmp_path, IMAGES, RECIPE), None, None, began_in=2)
    assert get_shape(space.build_config({"train.images": 8})) == (16, 8, 1000)


@pytest.mark.parametrize("identities", [16, 32])
def test_config_states_the_batch_that_is_trained_on_few_identities(people, tmp_path, identities):
    space = load_test_space(tmp_path, overrides={"data.path": str(people), "train.identities": identities})
    configs = fit_space_to_data(space, WorkloadFactory()).build_boundary_configs()
    batch_sizes = [create_trainer(config).batch_size for config in configs]
    assert batch_sizes == [config.train.identities * config.train.images for config in configs]
    image_counts = [size * config.train.steps for size, config in zip(batch_sizes, configs, strict=True)]
    assert image_counts == pytest.approx([image_counts[0]] * len(configs), rel=1e-3)


def test_export_states_the_derived_identities(tmp_path):
    store = simulate_search(
        write_space(tmp_path, IMAGES, RECIPE), tmp_path / "study", lambda params: params["train.images"], 3
    )
    best = max(store.trials, key=lambda trial: trial.get_score("mAP"))
    train = yaml.safe_load(format_export(store.directory.load_metadata(), best, ""))["train"]
    assert (train["identities"], train["images"]) == (8, 8)


def test_study_can_be_widened_by_images(tmp_path):
    simulate_search(write_space(tmp_path, LR, RECIPE), tmp_path / "study", lambda _: 50, 2)
    store = simulate_search(
        write_space(tmp_path, LR | {"train.images": [8]}, RECIPE), tmp_path / "study", lambda _: 50, 3
    )
    assert [get_flat_shape(trial.config) for trial in store.trials] == [(16, 4, 1000), (16, 4, 1000), (8, 8, 1000)]


@pytest.mark.parametrize("change", [{"constant_batch_size": False}, {"train.images": 8}])
def test_resuming_with_another_batch_size_is_refused(tmp_path, change):
    simulate_search(space_file := write_space(tmp_path, IMAGES, RECIPE), tmp_path / "study", lambda _: 50, 2)
    with pytest.raises(api.UserError, match=f"{next(iter(change))}: was"):
        simulate_search(space_file, tmp_path / "study", lambda _: 50, 3, **change)


def test_stored_space_without_a_reference_batch_keeps_its_identities(tmp_path):
    directory = simulate_search(write_space(tmp_path, IMAGES, RECIPE), tmp_path / "study", lambda _: 50, 1).directory
    stored = json.loads((directory.path / "study.json").read_text())
    del stored["space"]["reference_batch"]
    (directory.path / "study.json").write_text(json.dumps(stored))
    assert get_shape(directory.load_metadata().space.build_config({"train.images": 8})) == (16, 8, 1000)


def test_sweep_derives_identities_unless_a_row_sets_them(tmp_path):
    variants = {
        "best": {"best_of": {"train.images": [8]}},
        "large": {"set": {"train.images": 8, "train.identities": 16}},
    }
    sweep = load_test_sweep(tmp_path, curves={"train.images": [2]}, variants=variants)
    shapes = [get_flat_shape(condition.options[0].config) for condition in sweep.conditions]
    assert shapes == [(32, 2, 1000), (8, 8, 1000), (16, 8, 1000)]


def test_sweep_on_few_identities_compensates_with_steps(people, tmp_path):
    sweep = fit_sweep_to_data(
        load_test_sweep(tmp_path, [people], curves={"train.images": [2]}, split="test"), WorkloadFactory()
    )
    assert get_flat_shape(sweep.conditions[0].options[0].config) == (24, 2, 1333)

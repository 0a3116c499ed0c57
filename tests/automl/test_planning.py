"""`auto`'s candidates. The hardware and the latencies are simulated, and no network is built."""

import math
from types import SimpleNamespace

import pytest

from reidsearch.automl import planning, portfolio
from reidsearch.config.ensemble import get_member_configs, join_members
from reidsearch.config.keys import build_config, get_effective_values
from reidsearch.config.schema import DataConfig
from reidsearch.data.statistics import DatasetStatistics
from reidsearch.errors import UserError
from reidsearch.study.automl_record import MAX_LATENCY_KEY, AutoRecord
from reidsearch.training.workload import WorkloadFactory

MILLISECONDS_PER_PIXEL = {"vit_large": 3e-2, "vit_base": 1e-2, "vit_small": 2e-3, "mobilenetv3_small": 1e-4}


def get_family(backbone):
    return next(name for name in MILLISECONDS_PER_PIXEL if backbone.startswith(name))


def list_families(auto):
    return [get_family(candidate.space.base["model.backbone"]) for candidate in auto.candidates]


@pytest.fixture
def make_plan(people, monkeypatch):
    def measure_latency(measure, config, workload, request):
        return MILLISECONDS_PER_PIXEL[get_family(config.model.backbone)] * math.prod(config.input.size)

    monkeypatch.setattr(planning, "run_on_worker", measure_latency)
    monkeypatch.setattr(WorkloadFactory, "check_network", lambda *_: None)

    def plan_candidates(seconds, gpus=0, overrides=None, auto=None):
        capacity = SimpleNamespace(request={"CPU": 1, "GPU": gpus}, launch=SimpleNamespace(cpus=1))
        cluster = capacity, SimpleNamespace(stage_workload=lambda *_, **__: None)
        metadata = SimpleNamespace(space=auto and planning.build_combined_space(auto))
        session = SimpleNamespace(workloads=WorkloadFactory(), cluster=cluster, metadata=metadata)
        auto = auto or AutoRecord(overrides=overrides or {})
        planning.plan_candidates(
            session, auto, DataConfig(path=str(people), labels=auto.overrides.get("data.labels")), capacity, seconds
        )
        return auto

    return plan_candidates


def test_cpu_candidates_share_an_input_with_the_proportions_of_the_images(make_plan):
    auto = make_plan(300)
    assert list_families(auto) == ["vit_small", "mobilenetv3_small"]
    assert [candidate.space.base["input.size"] for candidate in auto.candidates] == [[140, 70]] * 2


def test_clustering_is_fitted_to_large_data_unless_the_user_has_set_it(make_plan):
    large = DatasetStatistics(12_800, 12_800, 128, 64, False, False)
    settings = portfolio.choose_pseudo_label_settings(large, "none")
    assert (settings["pseudo_labels.interval"], settings["pseudo_labels.min_size"]) == (200, 4)
    assert "input.erase" not in portfolio.choose_pseudo_label_settings(large._replace(images=500), "none")
    auto = make_plan(60, overrides={"data.labels": "none", "pseudo_labels.interval": 7})
    assert auto.candidates[0].space.base["pseudo_labels.interval"] == 7


@pytest.mark.parametrize("gpus", [0, 1])
def test_candidates_can_form_an_ensemble(make_plan, gpus):
    members = [get_effective_values(candidate.space.build_config({})) for candidate in make_plan(600, gpus).candidates]
    configs = get_member_configs(build_config(join_members(members, [1, 1])))
    assert list(map(get_effective_values, configs)) == members


def test_gpu_candidates_are_the_two_strongest_and_are_compiled(make_plan):
    auto = make_plan(600, gpus=1)
    assert list_families(auto) == ["vit_large", "vit_base"]
    assert all(candidate.space.base["runtime.compile"] for candidate in auto.candidates)


def test_longer_budget_adds_the_candidate_that_was_too_slow_and_then_larger_inputs(make_plan):
    auto = make_plan(45)
    assert (list_families(auto), [skipped.reason for skipped in auto.skipped]) == (["mobilenetv3_small"], ["time"])
    assert list_families(make_plan(600, auto=auto)) == ["mobilenetv3_small", "vit_small"]
    sizes = [candidate.space.base["input.size"] for candidate in make_plan(36_000, auto=auto).candidates]
    assert sizes == [[140, 70]] * 2 + [[266, 126]] * 2
    assert len({candidate.space.base["data.validation"] for candidate in auto.candidates}) == 1


def test_clustering_many_unlabelled_images_needs_more_time_for_the_strongest_family():
    statistics = DatasetStatistics(13_000, 13_000, 128, 64, has_two_modalities=False, has_validation_split=False)
    strongest, cheapest = portfolio.CPU_FAMILIES
    assert strongest.is_affordable(1200, statistics, "identities")
    assert not strongest.is_affordable(1200, statistics, "none")
    assert cheapest.is_affordable(1200, statistics, "none")


def test_latency_limit_shrinks_or_skips_a_candidate(make_plan):
    auto = make_plan(300, overrides={MAX_LATENCY_KEY: 0.8})
    [candidate], [skipped] = auto.candidates, auto.skipped
    assert candidate.latency <= 0.8 < skipped.latency
    assert math.prod(candidate.space.base["input.size"]) < 140 * 70


def test_planning_fails_if_no_model_meets_the_latency_limit(make_plan):
    with pytest.raises(UserError, match="No model meets --max-latency"):
        make_plan(600, overrides={MAX_LATENCY_KEY: 1e-3})


def test_each_member_of_a_fine_tuned_ensemble_is_a_candidate(make_plan):
    member = {"model.backbone": "mobilenetv3_small_100.lamb_in1k", "model.weights_member": 1, "model.pooling": "avg"}
    overrides = {"model.weights": "model", "model.weights_member": 0, "ensemble.members": [member]}
    auto = make_plan(300, overrides=overrides | {"model.backbone": "vit_small_patch14_dinov2.lvd142m"})
    assert [candidate.space.base["model.weights_member"] for candidate in auto.candidates] == [0, 1]

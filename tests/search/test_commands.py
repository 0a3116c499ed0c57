"""The search, confirm and sweep commands on one shared Ray, with trials running in this process."""

import re
import shutil
from types import SimpleNamespace

import pytest
import ray

from reidsearch import api
from reidsearch.config.keys import build_config
from reidsearch.config.recipes import load_config
from reidsearch.study.directory import StudyDirectory
from tests.helpers import (
    TINY,
    get_mlflow_runs,
    run_cli,
    run_to_completion,
    write_noise_image,
    write_regdb_tree,
    write_space,
    write_yaml,
)
from tests.search.studies import SEQUENTIAL, load_trials, replace_tune, restore_tune

WIDER_SEARCH = {"train.lr": {"low": 1e-4, "high": 0.1, "log": True}, "input.erase": {"low": 0, "high": 0.5}}


@pytest.fixture(scope="module", autouse=True)
def shared_ray(cache):
    with replace_tune():
        yield


@pytest.fixture(scope="module")
def widened(tmp_path_factory, people):
    """A search of three trials that was extended to five on a wider space."""
    root = tmp_path_factory.mktemp("widened")
    study = root / "study"
    options = {"data": people, "out": study, "set": {"runtime.threads": None}, "launch": SEQUENTIAL}
    original_trials = load_trials(api.search(write_space(root), trials=3, **options))
    trials = load_trials(api.search(write_space(root, WIDER_SEARCH), trials=5, **options))
    best_trial = max(trials, key=lambda trial: trial.get_value("mAP"))
    return SimpleNamespace(study=study, original_trials=original_trials, trials=trials, best_trial=best_trial)


def test_widened_search_keeps_its_trials_and_adds_the_new_key(widened):
    expected = [
        trial.model_copy(update={"params": trial.params | {"input.erase": 0}}) for trial in widened.original_trials
    ]
    assert widened.trials[:3] == expected


def test_widened_search_samples_the_new_key(widened):
    assert len(widened.trials) == len(get_mlflow_runs(widened.study)[2]) == 5
    assert widened.trials[4].params["input.erase"] > 0


def test_trial_rebuilt_from_the_database_has_the_new_key(widened):
    (widened.study / "trials" / "0.json").write_text("{")
    assert api.open_study(widened.study).load_trials() == widened.trials


@pytest.fixture(scope="module")
def swept(tmp_path_factory, people):
    """A search of two learning rates, and the runs of `sweep --around` after an expired time limit and then none."""
    root = tmp_path_factory.mktemp("swept")
    space = write_space(root, {"train.lr": [1e-3, 3e-3]}, sampler="grid", pruner="none")
    directory = StudyDirectory(api.search(space, data=people, out=root / "study", launch=SEQUENTIAL))
    search_seconds = directory.load_metadata().seconds
    api.sweep(around=directory.path, time="1s", launch=SEQUENTIAL)
    limited_runs = directory.load_trials("around")
    api.sweep(around=directory.path, launch=SEQUENTIAL)
    return SimpleNamespace(directory=directory, search_seconds=search_seconds, limited_runs=limited_runs)


def test_sweep_around_has_its_own_time_budget(swept):
    metadata = swept.directory.load_metadata()
    assert swept.limited_runs == []
    assert metadata.seconds == swept.search_seconds
    assert metadata.around.seconds > 0


def test_finished_sweep_around_repeats_no_run(swept):
    runs = swept.directory.load_trials("around")
    api.sweep(around=swept.directory.path, launch=SEQUENTIAL)
    assert swept.directory.load_trials("around") == runs
    assert {run.config["train.lr"] for run in runs if run.state == "complete"} == {1e-3, 3e-3}
    assert {run.split for run in runs} == {"validation"}


def test_shared_copy_has_the_curves_around_the_winner(swept, tmp_path):
    copy = api.share(swept.directory.path, tmp_path / "shared")
    for subdirectory in ("figures", "tables"):
        assert (copy / "report" / subdirectory / "around-train-lr.pdf").read_bytes().startswith(b"%PDF")
    assert str(swept.directory.load_metadata().data[0].path) not in (copy / "study.json").read_text()


def test_sweep_file_without_validation_labels_is_rejected(tmp_path, people):
    file = write_yaml(tmp_path / "sweep.yaml", recipe="ratio-cpu", set=TINY, curves={"train.lr": [1e-3, 1e-2]})
    with pytest.raises(api.UserError, match="A sweep file compares mAP"):
        api.sweep(file, data=people, out=tmp_path / "study", set={"data.labels": "none"}, launch=SEQUENTIAL)


def test_warm_start_retrains_the_earlier_best_trial(widened, tmp_path, people):
    options = {"data": people, "out": tmp_path / "study", "set": {"train.steps": 16}, "launch": SEQUENTIAL}
    trials = load_trials(api.search(write_space(tmp_path, WIDER_SEARCH), trials=2, start_from=widened.study, **options))
    assert widened.best_trial.params in [trial.params for trial in trials]
    assert trials[1].progress.steps == 16


def test_export_leaves_threads_unset_and_reproduces_the_best_trial(widened, tmp_path):
    api.export(widened.study, tmp_path / "best.yaml")
    assert load_config(tmp_path / "best.yaml").runtime.threads is None
    metrics = api.train(tmp_path / "best.yaml", out=tmp_path / "model", split="validation")
    assert metrics["mAP"] == widened.best_trial.get_value("mAP")
    assert metrics["device"] == widened.best_trial.progress.device


@pytest.fixture(scope="module")
def moved(tmp_path_factory, people):
    """A search of three trials that was moved with its data, and extended to four after its test images changed."""
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("target")
    space = write_space(source, pruner="none")
    shutil.copytree(people.parent, source / "data")
    api.search(space, data=source / "data", out=source / "study", trials=3, launch=SEQUENTIAL)
    study, data = ((source / name).rename(target / name) for name in ("study", "data"))
    for identity in range(24, 32):
        for image in (data / f"demo{identity:04}").iterdir():
            write_noise_image(image)
    original_trials = load_trials(study)
    api.search(space, data=data, out=study, trials=4, launch=SEQUENTIAL)
    return SimpleNamespace(study=study, original_trials=original_trials, trials=load_trials(study))


def test_moved_search_keeps_its_trials(moved):
    assert moved.trials[:3] == moved.original_trials
    assert len(get_mlflow_runs(moved.study)[2]) == 4


def test_trial_scores_do_not_depend_on_test_images(moved, people):
    config = build_config(moved.trials[3].config | {"data.path": str(people)})
    assert moved.trials[3].progress.final == run_to_completion(config).progress.final


def test_search_leaves_the_callers_ray_running(moved):
    assert ray.is_initialized()


@pytest.fixture(scope="module")
def confirmed(moved, tmp_path_factory, people):
    """A copy of the moved search, confirmed on the original data."""
    study = shutil.copytree(moved.study, tmp_path_factory.mktemp("confirmed") / "study")
    verdict = api.confirm(study, top=2, seeds=2, data=people, launch=SEQUENTIAL)
    confirmation = StudyDirectory(study).load_metadata().confirmation
    return SimpleNamespace(study=study, verdict=verdict, confirmation=confirmation, runs=load_trials(study, "confirm"))


def test_confirmation_selects_the_finalist_with_the_best_validation_mean(confirmed):
    score_sums = {
        number: sum(confirmed.runs[run_number].get_value("mAP") for run_number in run_numbers)
        for number, run_numbers in confirmed.confirmation.validation.items()
    }
    assert len(score_sums) == 3
    assert confirmed.confirmation.winner == max(score_sums, key=score_sums.get)


def test_confirmation_uses_separate_seeds_for_validation_and_test(confirmed):
    seeds = {(run.split, run.config["train.seed"]) for run in confirmed.runs}
    assert seeds == {("validation", 1), ("validation", 2), ("test", 1001), ("test", 1002)}


def test_confirmation_verdict_has_an_interval(confirmed):
    assert "±" in confirmed.verdict


def test_export_of_a_confirmed_search_names_the_winner(confirmed):
    pattern = rf"# Trial {confirmed.confirmation.winner},.*the choice of confirm on 2 fresh seeds"
    assert re.match(pattern, api.export(confirmed.study))


def test_report_of_a_confirmed_search_shows_the_finalists(confirmed):
    assert "Finalists on validation" in api.report(confirmed.study).read_text()


@pytest.fixture(scope="module")
def reranking_study(tmp_path_factory, people):
    """A search over re-ranking only, on Tune's concurrent workers, with latency as a second objective."""
    root = tmp_path_factory.mktemp("reranking")
    space = write_space(root, {"rerank.k1": [5, 20], "rerank.lambda": [0.3, 1.0]}, recipe="jlsn-cpu", latency=True)
    with restore_tune():
        return api.search(space, data=people, out=root / "study")


def test_reranking_search_trains_once(reranking_study):
    assert [trial.progress.steps for trial in load_trials(reranking_study)] == [12, 0, 0, 0]


def test_shared_embeddings_give_the_scores_of_standalone_runs(reranking_study):
    for trial in load_trials(reranking_study):
        assert trial.progress.final == run_to_completion(build_config(trial.config)).progress.final


def test_export_applies_the_latency_limit(reranking_study):
    with pytest.raises(api.UserError, match="The fastest takes"):
        api.export(reranking_study, max_latency=1e-6)
    assert "within 1000" in api.export(reranking_study, max_latency=1000)


def test_dry_run_estimates_duration_and_creates_no_study(tmp_path, people, capsys):
    api.search(write_space(tmp_path), data=people, out=tmp_path / "study", dry_run=True)
    assert "20 trials take about" in capsys.readouterr().err
    assert not StudyDirectory(tmp_path / "study").exists


def test_request_larger_than_every_node_is_rejected(tmp_path, people):
    with pytest.raises(api.UserError, match="no node has more than"):
        api.search(write_space(tmp_path), data=people, out=tmp_path / "study", launch=api.Launch(cpus=10**4, gpus=1))


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, people):
    """A sweep on two seeds that selects a margin. One point of its curve has the config of its `recipe` variant."""
    root = tmp_path_factory.mktemp("sweep")
    path = write_yaml(
        root / "sweep.yaml",
        recipe="ratio-cpu",
        set=TINY,
        split="test",
        curves={"loss.ratio.weight": [0.5, 1]},
        variants={"recipe": {}, "LMCL": {"set": {"loss.terms": "lmcl"}, "best_of": {"loss.lmcl.margin": [0.1, 0.9]}}},
        published={"recipe": {"manifest": {"mAP": 12.34}}},
    )
    study = api.sweep(path, data=people, out=root / "study", seeds=2, launch=SEQUENTIAL)
    trials = load_trials(study)

    def sum_validation_scores(margin):
        return sum(trial.get_value("mAP") for trial in trials[:4] if trial.params["loss.lmcl.margin"] == margin)

    best_margin = max((0.1, 0.9), key=sum_validation_scores)
    return SimpleNamespace(path=path, study=study, trials=trials, best_margin=best_margin)


def test_sweep_runs_identical_configs_once(sweep):
    assert [trial.split for trial in sweep.trials] == ["validation"] * 4 + ["test"] * 6


def test_sweep_tests_only_the_option_that_is_best_on_validation(sweep):
    assert {trial.params.get("loss.lmcl.margin") for trial in sweep.trials[4:]} == {None, sweep.best_margin}


def test_repeated_sweep_command_prints_results_without_new_runs(sweep, people):
    output = run_cli("sweep", sweep.path, "--data", people, "--out", sweep.study, "--seeds", 2).stdout
    assert f"LMCL (lmcl.margin={sweep.best_margin})" in output
    assert "12.34" in output
    assert load_trials(sweep.study) == sweep.trials


def test_sweep_report_has_a_figure_for_the_curve(sweep):
    assert (api.report(sweep.study).parent / "figures" / "curve-loss-ratio-weight-manifest.pdf").is_file()


@pytest.fixture
def fold_sweep(tmp_path, people):
    """The arguments of a sweep over two datasets, the second of which has two folds."""
    path = write_yaml(
        tmp_path / "sweep.yaml", recipe="ratio-cpu", set=TINY, folds=True, split="test", variants={"recipe": {}}
    )
    return {"sweep": path, "data": [people, write_regdb_tree(tmp_path / "regdb")], "out": tmp_path / "study"}


def test_sweep_with_more_repeats_than_folds_is_rejected(fold_sweep):
    with pytest.raises(api.UserError, match="train_visible_3"):
        api.sweep(**fold_sweep, seeds=3)
    assert not fold_sweep["out"].exists()


def test_sweep_over_two_datasets_uses_one_fold_per_repeat(fold_sweep):
    study = api.sweep(**fold_sweep, seeds=2, launch=SEQUENTIAL)
    runs = [trial for trial in load_trials(study) if trial.params["data"] == "RegDB"]
    assert [(run.config["train.seed"], run.progress.final.queries) for run in runs] == [(0, 8), (1, 4)]
    table_names = {file.name for file in api.report(study).parent.glob("tables/*.csv")}
    assert table_names >= {"variants-manifest.csv", "variants-regdb.csv"}

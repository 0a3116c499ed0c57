"""Replacing the model that `auto` has delivered. Runs execute in this process, without Ray."""

import json
import shutil
from unittest.mock import patch

import numpy as np
import pytest

from reidsearch import api
from reidsearch.automl import delivery, stored_runs
from reidsearch.automl.model_selection import ModelSelector
from reidsearch.cli.results import print_status
from reidsearch.config.keys import build_config, get_effective_values
from reidsearch.config.recipes import load_config
from reidsearch.config.space import Choice, SearchSpace, Strategy
from reidsearch.records.model_files import read_calibration_source, read_threshold
from reidsearch.search import preflight
from reidsearch.search.session import Session, open_session
from reidsearch.search.suggesters import ListSuggester, TrialRequest
from reidsearch.study.automl_record import MAX_LATENCY_KEY, AutoRecord, Candidate, DatasetSummary, Selection
from reidsearch.study.best_trial import get_full_length_config
from reidsearch.study.directory import StudyDirectory
from reidsearch.training.ensemble_run import create_run
from reidsearch.training.workload import WorkloadFactory
from tests.helpers import make_tiny_config
from tests.interruptions import copy_before_each_write, read_files

TRIAL_VALUES = [{"train.steps": 6}, {"train.steps": 10}, {"train.steps": 2}, {"train.steps": 6, "train.seed": 1}]
FIRST, BETTER, WORSE = (
    Selection(trials=[number], weights=[1], score=score) for number, score in enumerate([50, 60, 40])
)
ENSEMBLE = Selection(trials=[1, 3], weights=[1, 0.5], score=70)


def run_without_ray(session, store, suggester, start_time=None, capacity=None):
    """Replace `Session.run_trials`."""
    while request := suggester.ask():
        trial, config = store.add_trial(**request.to_trial_fields()), build_config(request.values)
        run = create_run(config, session.workloads.prepare_workload(config, request.split))
        while not run.progress.final:
            run.advance_training()
        session.storage.save(stored_runs.get_output_name(store.stage, trial), run.build_output().to_stored())
        trial.state, trial.progress = "complete", run.progress
        store.save_trial(trial)


@pytest.fixture(scope="module", autouse=True)
def disable_ray_and_mlflow():
    with patch.object(Session, "run_trials", run_without_ray), patch("reidsearch.search.session.AsyncLogger"):
        yield


def create_study(path, data):
    """Return a run of auto with the trials of TRIAL_VALUES, each with a refit of the same number, and no model."""
    overrides = {"data__hold_out_validation": True, "train__schedule": "averaged", "train__refit_steps": 0}
    base = get_effective_values(make_tiny_config(data, **overrides))
    workloads, study = WorkloadFactory(), StudyDirectory(path)
    space = SearchSpace(
        base=base, search={"train.lr": Choice(values=[base["train.lr"]])}, strategy=Strategy(evaluations=1)
    )
    dataset = DatasetSummary(images=144, identities=24, validation_identities=5, height=128, width=64)
    auto = AutoRecord(overrides={}, dataset=dataset, candidates=[Candidate(space=space, seconds_per_step=1, latency=2)])
    fields = {"space": space, "auto": auto, "time_limit": 60}
    metadata = preflight.validate_study("auto", [space.build_config({})], "validation", workloads, **fields)
    with study.acquire_lock(), open_session(study, metadata, api.Launch(), workloads) as session:
        for stage, split, refit_steps in (("trials", "validation", 0), ("refit", "test", 2)):
            configs = [base | values | {"train.refit_steps": refit_steps} for values in TRIAL_VALUES]
            requests = [TrialRequest.from_values({}, config, split) for config in configs]
            session.run_trials(session.get_store(stage), ListSuggester([], requests))
        session.save_metadata()
    return study


def open_study_session(study):
    return open_session(study, study.load_metadata(), api.Launch(), WorkloadFactory())


def finish_study(study, selection=None, is_interim=False):
    """Complete any interrupted delivery, as a repeated command does, and then deliver `selection`."""
    with open_study_session(study) as session:
        delivery.install_pending_model(session, api.calibrate)
        delivery.restore_delivered_model(session)
        if selection:
            runs = None if is_interim else [session.get_store("refit").trials[number] for number in selection.trials]
            delivery.deliver_model(session, selection, runs, api.calibrate)
    return study.load_metadata().auto


def get_exported_config(study):
    api.export(study.path, study.path.parent / "exported.yaml")
    return load_config(study.path.parent / "exported.yaml")


def get_status(study, capsys):
    capsys.readouterr()
    print_status(study.path)
    return capsys.readouterr().out


def format_score(model_directory):
    return "scores {mAP:.2f} ± ".format(**json.loads((model_directory / "metrics.json").read_text()))


@pytest.fixture(scope="module")
def searched_study(people, tmp_path_factory, disable_ray_and_mlflow):
    return create_study(tmp_path_factory.mktemp("searched") / "study", people)


@pytest.fixture
def study_without_model(searched_study, tmp_path):
    return StudyDirectory(shutil.copytree(searched_study.path, tmp_path / "study"))


@pytest.fixture
def study(study_without_model):
    finish_study(study_without_model, FIRST)
    return study_without_model


def test_worse_model_is_stored_separately_and_the_delivered_one_is_still_described(study, capsys):
    expected_files = read_files(study.path / "model")
    finish_study(study, WORSE)
    assert read_files(study.path / "model") == expected_files
    assert api.load_model(study.path / "models/run-1").config.train.steps == 2
    status, expected_score = get_status(study, capsys), format_score(study.path / "model")
    assert expected_score in status
    assert "It is in models/run-1" in status
    assert expected_score in api.report(study.path).read_text()
    assert get_exported_config(study).train.steps == load_config(study.path / "best.yaml").train.steps == 6


def test_better_model_replaces_the_delivered_one_which_is_kept(study, capsys):
    expected_files = read_files(study.path / "model")
    finish_study(study, BETTER)
    assert read_files(study.path / "models/run-0") == expected_files
    assert api.load_model(study.path / "model").config.train.steps == get_exported_config(study).train.steps == 10
    assert format_score(study.path / "model") in get_status(study, capsys)


def test_interim_model_is_usable_and_is_replaced_without_an_archive(study_without_model, people, capsys):
    study = study_without_model
    finish_study(study, BETTER, is_interim=True)
    assert api.load_model(study.path / "model").calibration
    assert "interim model" in get_status(study, capsys)
    assert get_exported_config(study).train.refit_steps == 0
    assert finish_study(study, FIRST).delivered.selection == FIRST
    assert not (study.path / "models").exists()


def test_export_of_an_ensemble_retrains_to_the_delivered_files(study, tmp_path):
    finish_study(study, ENSEMBLE)
    api.export(study.path, tmp_path / "best.yaml")
    metrics = api.train(tmp_path / "best.yaml", out=tmp_path / "retrained")
    for name in ("model.safetensors", "threshold.json", "config.yaml"):
        assert (tmp_path / "retrained" / name).read_bytes() == (study.path / "model" / name).read_bytes()
    assert f"scores {metrics['mAP']:.2f}" in format_score(study.path / "model")


def test_selection_joins_trials_only_if_they_score_higher_and_meet_the_latency_limit(study_without_model):
    with open_study_session(study_without_model) as session:
        auto, trials = session.metadata.auto, session.get_store("trials").trials
        selection, scores = ModelSelector(session, auto).select_model(trials), [t.get_score("mAP") for t in trials]
        assert len(selection.trials) > 1
        assert selection.score > max(scores)
        delivery.deliver_model(session, selection, None, api.calibrate)
        assert session.get_store("final").trials[0].get_score("mAP") == pytest.approx(selection.score, abs=1e-3)
        auto.overrides[MAX_LATENCY_KEY] = 3
        assert ModelSelector(session, auto).select_model(trials).trials == [np.argmax(scores)]


def test_user_calibration_stays_with_the_old_model_and_is_repeated_for_the_new(study, other_people):
    old_calibration = api.calibrate(study.path / "model", other_people)
    finish_study(study, BETTER)
    assert read_threshold(study.path / "models/run-0") == old_calibration
    assert read_calibration_source(study.path / "model") == other_people
    delivered_calibration = read_threshold(study.path / "model")
    assert delivered_calibration == api.calibrate(study.path / "model", other_people) != old_calibration


def test_user_calibration_whose_data_is_missing_is_kept_and_reported(study, other_people, tmp_path, capsys):
    shutil.copytree(other_people.parent, tmp_path / "copy")
    old_calibration = api.calibrate(study.path / "model", tmp_path / "copy" / other_people.name)
    shutil.rmtree(tmp_path / "copy")
    finish_study(study, BETTER)
    assert read_threshold(study.path / "models/run-0") == old_calibration != read_threshold(study.path / "model")
    assert "Your calibration stays in models/run-0" in get_status(study, capsys)


def test_kill_at_any_write_leaves_the_old_or_the_new_model_and_resumes(study, other_people, tmp_path):
    api.calibrate(study.path / "model", other_people)
    old_files = read_files(study.path / "model")
    with copy_before_each_write(study.path, tmp_path / "copies") as copies:
        finish_study(study, BETTER)
    new_files, states = read_files(study.path / "model"), {}
    for copy in map(StudyDirectory, copies):
        files = read_files(copy.path / "model")
        assert files in (old_files, new_files)
        assert get_exported_config(copy).train.steps == (6 if files == old_files else 10)
        if [run.state for run in copy.load_trials("final")] == ["complete", "complete"]:
            entries = frozenset(path.relative_to(copy.path) for path in copy.path.glob("models/*/model.safetensors"))
            record = copy.load_metadata().auto.models[-1]
            states[entries, files == old_files, record.run, record.pending, record.user_calibration] = copy
    assert len(states) >= 6
    for copy in states.values():
        finish_study(copy, BETTER)
        assert (read_files(copy.path / "model"), read_files(copy.path / "models/run-0")) == (new_files, old_files)


def test_model_that_the_user_moved_back_is_the_one_described(study):
    finish_study(study, BETTER)
    (study.path / "model").rename(study.path / "newer")
    (study.path / "models/run-0").rename(study.path / "model")
    assert finish_study(study).delivered_run == 0
    assert get_exported_config(study).train.steps == 6


def test_calibration_of_format_2_whose_data_is_not_recorded_is_kept(study, other_people):
    old_calibration = api.calibrate(study.path / "model", other_people)
    (study.path / "model" / "calibration_source.json").unlink()
    assert finish_study(study, BETTER).delivered.user_calibration == "not repeated"
    assert read_threshold(study.path / "models/run-0") == old_calibration


def test_confirm_reruns_at_the_final_length_and_gives_a_verdict(study, capsys):
    with patch("reidsearch.api.studies.start_fork_server"):
        verdict = api.confirm(study.path, top=2, seeds=2)
    assert {run.progress.steps for run in study.load_trials("confirm")} == {6}
    assert "auto's choice" in verdict.lower()
    assert verdict in get_status(study, capsys)
    assert get_exported_config(study).train.steps == load_config(study.path / "best.yaml").train.steps == 6


def test_full_length_of_a_slower_candidate_takes_equal_seconds(study):
    metadata, trial = study.load_metadata(), study.load_trials()[2]
    size = {"input.size": [64, 32]}
    larger = metadata.space.model_copy(update={"base": metadata.space.base | size})
    metadata.auto.candidates.append(Candidate(space=larger, seconds_per_step=2))
    trial.config |= size
    assert get_full_length_config(metadata, trial)["train.steps"] == 3


def test_two_runs_are_ranked_by_their_delivered_models(study, tmp_path):
    other = StudyDirectory(shutil.copytree(study.path, tmp_path / "other"))
    finish_study(other, ENSEMBLE)
    scores = {run.path.name: run.load_trials("final")[-1].get_score("mAP") for run in (study, other)}
    leader, runner_up = sorted(scores, key=scores.get, reverse=True)
    page = api.report(study.path, other.path, out=tmp_path / "report").read_text()
    assert f"“{leader}” leads “{runner_up}” by {scores[leader] - scores[runner_up]:.2f} test mAP" in page


def test_page_of_a_weak_model_says_how_often_it_is_right_and_what_would_help(study):
    final, page = study.load_trials("final")[0].progress.final, api.report(study.path).read_text()
    assert f"correct for {round(final.scores['rank1'] / 100 * final.queries)} of {final.queries} photos" in page
    assert "What would help" in page
    assert "review several candidates" in page


def test_export_without_a_model_is_refused(study_without_model):
    with pytest.raises(api.UserError, match="no model yet"):
        api.export(study_without_model.path)

import math
import shutil

import pytest
from playwright.sync_api import sync_playwright

from reidsearch import api
from reidsearch.study.best_trial import rank_trials
from reidsearch.study.directory import StudyDirectory
from reidsearch.training.preview import build_preview
from tests.helpers import LR, make_tiny_config, run_to_completion, write_space
from tests.simulation import simulate_search

NAME_WITH_MARKUP = "<img src=x onerror=alert(1)> $a_b$ & 50%"


@pytest.fixture(scope="session")
def study(tmp_path_factory, people):
    """The path of a simulated search with a real model's previews, `best.yaml` and a report. Copy it to modify it.

    Its directory has been renamed to "moved", and its name needs escaping in HTML and LaTeX. Of its 21 trials, trial 5
    is pruned and the last has failed.
    """
    root = tmp_path_factory.mktemp("report")
    space = write_space(root, LR | {key: {"low": 0, "high": 1} for key in ("loss.ratio.epsilon", "loss.ratio.weight")})

    def compute_score(params):
        return 50 + 5 * math.log10(params["train.lr"]) + 8 * params["loss.ratio.weight"]

    store = simulate_search(space, root / NAME_WITH_MARKUP, compute_score, 20, sampler="tpe")
    store.add_trial(
        params=store.trials[0].params, config={}, state="failed", cause="OSError: /home/ann lee/x.py", finished=1
    )
    pruned_trial = store.trials[5]
    pruned_trial.state = "pruned"
    pruned_trial.progress.final = None
    pruned_trial.progress.history *= 4
    store.directory.save_trial("trials", pruned_trial)
    directory = StudyDirectory(shutil.move(root / NAME_WITH_MARKUP, root / "moved"))
    run = run_to_completion(make_tiny_config(people, "tvtr"))
    preview = build_preview(run.splits, run.embedder, run.evaluator.embeddings, None)
    for number in (0, rank_trials(store.trials, "mAP")[0].number):
        directory.get_trial_path("trials", number, ".npz").write_bytes(preview)
    metadata = directory.load_metadata()
    metadata.data[0] = metadata.data[0].model_copy(update={"real_people": True})
    metadata.space.base["data.path"] = str(people)
    directory.save_metadata(metadata)
    api.export(directory.path, directory.path / "best.yaml")
    api.report(directory.path)
    return directory.path


@pytest.fixture
def study_copy(study, tmp_path):
    return shutil.copytree(study, tmp_path / "study")


@pytest.fixture(scope="session")
def report_file(study):
    return study / "report/index.html"


@pytest.fixture(scope="module")
def browser():
    """Chromium. No host name resolves, so no external server is contacted."""
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs chromium")
    flags = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=flags)

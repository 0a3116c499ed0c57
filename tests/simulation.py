"""Simulated studies: the real samplers and store, with a known objective function in place of training."""

from reidsearch.config.space import load_space
from reidsearch.records import METRICS, Evaluation, Progress
from reidsearch.search.sampling_suggester import SamplingSuggester
from reidsearch.search.store import TrialStore, open_database
from reidsearch.study.directory import StudyDirectory
from reidsearch.study.metadata import DataInfo, StudyMetadata

DATA = DataInfo(path=None, name="simulated", protocol="all", real_people=False, fingerprint="0")


def make_progress(score, steps=12, evaluations=1):
    """Return the progress of a complete run whose metrics rise linearly to `score`."""

    def build_scores(fraction):
        return dict.fromkeys(METRICS, score * fraction)

    final = Evaluation(scores=build_scores(1), cmc=[score] * 20, queries=1, skipped=0, protocol="all", ap="plain")
    history = [(steps * index // evaluations, build_scores(index / evaluations)) for index in range(1, evaluations + 1)]
    return Progress(steps=steps, seconds=1, history=history, final=final, curves={"loss.total": [(steps, 1.0)]})


def simulate_search(space_file, path, objective, trials, initial_points=(), **overrides):
    """Run or extend the search at `path` to `trials` trials. Return its store, with the suggester as `suggester`.

    `objective` maps a trial's params to its score, or to None if it diverges.
    """
    directory = StudyDirectory(path)
    space, _ = load_space(space_file, overrides, None)
    metadata = directory.merge_metadata(
        StudyMetadata(id="simulated", name=path.name, space=space, data=[DATA], trials=trials)
    )
    store = TrialStore(open_database(directory, None), directory, metadata, "trials", lambda stage, trial: None)
    store.save_metadata(metadata)
    store.suggester = suggester = SamplingSuggester(store.trials, space, trials, initial_points)
    while request := suggester.ask():
        trial = store.add_trial(**request.to_trial_fields())
        score = objective(trial.params)
        trial.finished = trial.started + 1
        if score is None:
            trial.state, trial.cause = "diverged", "simulated"
        else:
            trial.state, trial.progress = "complete", make_progress(score)
        store.save_trial(trial)
        suggester.tell(trial)
    return store

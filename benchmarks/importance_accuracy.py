"""Check the reports of five real searches with default pruning, by training their pruned trials to completion.

    python -m benchmarks.importance_accuracy MARKET OTHER_DATA

Each has 12 trials, a learning rate range that includes failing values, and an inert parameter with no effect.
"""

import argparse
from pathlib import Path

from torch import Tensor, nn

from benchmarks.harness import BenchmarkRunner
from reidsearch import api
from reidsearch.analysis.parameter_importance import estimate_effects
from reidsearch.config.keys import FlatConfig, build_config
from reidsearch.config.space import SearchSpace
from reidsearch.config.yaml_files import dump_yaml
from reidsearch.losses.base import LossInputs
from reidsearch.records import Trial
from reidsearch.reporting.findings import describe_effect_size
from reidsearch.study.best_trial import rank_trials
from reidsearch.study.directory import StudyDirectory
from reidsearch.training.loop import TrainingLoop
from reidsearch.training.workload import WorkloadFactory
from reidsearch.utils.files import write_text

OUTPUT_DIRECTORY = Path("runs/truth")
RATIO_TERMS = "normsoftmax+ohem+ratio"
SCALE_RANGE = {"loss.normsoftmax.scale": {"low": 6, "high": 32, "log": True}}


class Inert(nn.Module):
    """A loss that is always zero, so that `value` has no effect."""

    def __init__(self, value: float = 0.5) -> None:
        super().__init__()

    def forward(self, inputs: LossInputs) -> Tensor:
        return inputs.embedding.new_zeros(())


def list_searches(market: Path, other_data: Path) -> list[tuple[str, Path | None, str, FlatConfig, FlatConfig]]:
    """Return the name, data, loss terms, fixed values and additional ranges of each search."""
    return [
        ("demo", None, RATIO_TERMS, {}, SCALE_RANGE | {"loss.ratio.epsilon": {"low": 0, "high": 1}}),
        ("ratio", market, RATIO_TERMS, {}, SCALE_RANGE | {"loss.ratio.weight": {"low": 0.1, "high": 4, "log": True}}),
        ("triplet", market, "softmax+triplet", {}, {"loss.triplet.margin": {"low": 0, "high": 0.8}}),
        ("schedule", market, RATIO_TERMS, {}, {"train.schedule": ["onecycle", "cosine", "step"]}),
        ("other", other_data, RATIO_TERMS, {"input.size": [64, 64]}, SCALE_RANGE),
    ]


def complete_trial(trial: Trial, workloads: WorkloadFactory) -> Trial:
    """Retrain a pruned `trial` to completion. Return any other trial unchanged."""
    if trial.state != "pruned":
        return trial
    run = TrainingLoop(config := build_config(trial.config), workloads.prepare_workload(config, "validation"), 4)
    while not run.progress.final:
        run.advance_training()
    return trial.model_copy(update={"state": "complete", "progress": run.progress})


def describe_effects(space: SearchSpace, trials: list[Trial]) -> dict[str, str]:
    """Return the report's finding and effect size for each searched key."""
    return {
        effect.key: f"{effect.finding} {describe_effect_size(effect)}" for effect in estimate_effects(space, trials)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs=2, type=Path)
    parser.add_argument("--parallel", type=int)
    options, runner, workloads = (
        parser.parse_args(),
        BenchmarkRunner(OUTPUT_DIRECTORY / "results.jsonl"),
        WorkloadFactory(),
    )
    for seed, (name, data, terms, fixed, searched) in enumerate(list_searches(*options.data)):
        common_ranges = {
            "train.lr": {"low": 3e-5, "high": 3e-2, "log": True},
            "loss.inert.value": {"low": 0, "high": 1},
        }
        content = {"recipe": "quickstart", "plugins": {"inert": f"{Path(__file__).resolve()}:Inert"}, "seed": seed}
        content |= {"set": fixed | {"loss.terms": f"{terms}+inert"}, "search": common_ranges | searched}
        write_text(file := OUTPUT_DIRECTORY / f"{name}.yaml", dump_yaml(content))
        launch = api.Launch(parallel=options.parallel)
        api.report(study_path := api.search(file, data=data, out=OUTPUT_DIRECTORY / name, trials=12, launch=launch))
        space, trials = StudyDirectory(study_path).load_metadata().space, StudyDirectory(study_path).load_trials()
        completed_trials = [complete_trial(trial, workloads) for trial in trials]
        runner.record_result(
            name,
            best=[rank_trials(group, "mAP")[0].number for group in (trials, completed_trials)],
            final_scores=[trial.get_value("mAP") for trial in completed_trials],
            pruned=[trial.number for trial in trials if trial.state == "pruned"],
            reported=describe_effects(space, trials),
            with_all_trained=describe_effects(space, completed_trials),
        )


if __name__ == "__main__":
    main()

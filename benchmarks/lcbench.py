"""Tuners on YAHPO Gym's surrogate of LCBench: seven settings of a small network, on 34 tabular data sets.

    python -m benchmarks.lcbench DIRECTORY [--half development] [--seeds 8] [--flaml]

DIRECTORY is `lcbench` of github.com/slds-lmu/yahpo_data. The sampler was developed on every other task, and the
rest are held out. `--flaml` adds FLAML's searchers, which need `pip install flaml`.
"""

import argparse
import json
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.tuners import FLAML_TUNERS, INITIAL_QUANTILES, TUNERS, Problem, compare_tuners, iter_initial_points
from reidsearch.config.keys import FlatConfig
from reidsearch.config.space import Range, SearchSpace, Strategy

EPOCHS = (13, 26, 39, 52)
_INPUTS = ("batch_size", "train.lr", "momentum", "weight_decay", "num_layers", "max_units", "max_dropout")
"""In the model's order. The learning rate is named `train.lr`, because the pruner reads that key."""
_ACCURACY_COLUMN = 1
_HALVES = ("development", "held-out")


class LCBench:
    def __init__(self, directory: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.model = onnxruntime.InferenceSession(directory / "model.onnx", options)
        self.task_codes = json.loads((directory / "encoding.json").read_bytes())["OpenML_task_id"]
        hyperparameters = json.loads((directory / "config_space.json").read_bytes())["hyperparameters"]
        settings = {setting["name"].replace("learning_rate", "train.lr"): setting for setting in hyperparameters}
        self.tasks = sorted(settings["OpenML_task_id"]["choices"], key=int)
        self.search = {
            key: Range(
                low=setting["lower"],
                high=setting["upper"],
                log=setting["log"],
                integer=setting["type"] == "uniform_int",
            )
            for key in _INPUTS
            if (setting := settings[key])
        }

    def predict_accuracies(self, task_id: str, rows: list[tuple[int, FlatConfig]]) -> np.ndarray:
        """Return the validation accuracy, in percent, for each (epoch, params) pair of `rows`."""
        features = np.array([[epoch, *(params[key] for key in _INPUTS)] for epoch, params in rows], np.float32)
        names = (model_input.name for model_input in self.model.get_inputs())
        inputs = dict(zip(names, (np.full((len(rows), 1), self.task_codes[task_id], np.int32), features), strict=True))
        return self.model.run(None, inputs)[0][:, _ACCURACY_COLUMN]

    def predict_curve(self, task_id: str, params: FlatConfig) -> list[float]:
        return self.predict_accuracies(task_id, [(epoch, params) for epoch in EPOCHS]).tolist()

    def iter_problems(self, task_id: str, seeds: int) -> Iterator[tuple[str, Problem]]:
        def predict_final_scores(points: list[FlatConfig]) -> np.ndarray:
            return self.predict_accuracies(task_id, [(EPOCHS[-1], params) for params in points])

        for kind, seed, initial_point in iter_initial_points(self.search, predict_final_scores, seeds, int(task_id)):
            space = SearchSpace(
                base=initial_point | {"train.steps": EPOCHS[-1]}, search=self.search, strategy=Strategy()
            )
            yield kind, Problem(space, partial(self.predict_curve, task_id), int(task_id) * 100 + seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--half", choices=_HALVES, default="held-out")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--flaml", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    surrogate = LCBench(options.directory)
    tasks = surrogate.tasks[_HALVES.index(options.half) :: 2]
    problems = [list(surrogate.iter_problems(task_id, options.seeds)) for task_id in tasks]
    for initial_kind in INITIAL_QUANTILES:
        print(f"Validation accuracy on the {len(tasks)} {options.half} tasks, from a {initial_kind} start:")
        groups = [[problem for kind, problem in task_problems if kind == initial_kind] for task_problems in problems]
        compare_tuners(groups, TUNERS | FLAML_TUNERS if options.flaml else TUNERS)


if __name__ == "__main__":
    main()

"""Search each paper's parameters from its CPU recipe, confirm the winner, and tabulate its gain on the test split.

    python -m benchmarks.paper_searches MARKET --poses FILE [--ratio-on NAME=DATA ...] [--only TEXT]

Each row is an ordinary study in `--out`, so repeating the command resumes it, also with more `--trials` or `--seeds`.
The table is printed and saved as table.md, with a row for each study that is confirmed so far.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

from reidsearch import api
from reidsearch.analysis.intervals import estimate_mean, estimate_paired_gain
from reidsearch.config.keys import FlatConfig
from reidsearch.config.launch import Launch
from reidsearch.config.recipes import parse_assignments
from reidsearch.errors import UserError
from reidsearch.records import format_params
from reidsearch.study.directory import StudyDirectory

_COLUMNS = ("Space", "Data", "Trials, pruned", "Recipe's mAP", "Winner's mAP", "Gain, 95%", "Winner's values")


class PaperSearch(NamedTuple):
    """A built-in `space` on the data set at `data_path`."""

    space: str
    data_name: str
    data_path: Path
    overrides: FlatConfig

    @property
    def name(self) -> str:
        return f"{self.space}-{self.data_name}"


def list_searches(market: Path, poses: Path, ratio_datasets: dict[str, str]) -> list[PaperSearch]:
    """Return the four methods on Market-1501, then the ratio loss on each of `ratio_datasets`, paths by name."""
    return [
        PaperSearch("ratio-cpu", "market", market, {}),
        PaperSearch("jlsn-cpu", "market", market, {}),
        PaperSearch("pose-cpu", "market", market, {"data.poses": str(poses.resolve())}),
        PaperSearch("tvtr-cpu", "market", market, {}),
        *(PaperSearch("ratio-cpu", name, Path(path), {}) for name, path in ratio_datasets.items()),
    ]


def format_table(searches: list[PaperSearch], output_directory: Path) -> str:
    """Return a Markdown table of the test scores of the `searches` that are confirmed in `output_directory`."""
    rows = [_COLUMNS, ("---",) * len(_COLUMNS)]
    for search in searches:
        directory = StudyDirectory(output_directory / search.name)
        if not directory.exists or not (confirmation := directory.load_metadata().confirmation):
            continue
        trials, runs = directory.load_trials()[: confirmation.searched], directory.load_trials("confirm")
        recipe_runs, winner_runs = (
            [runs[number] for number in confirmation.test[trial_number]]
            for trial_number in (confirmation.baseline, confirmation.winner)
        )
        has_new_winner = confirmation.winner != confirmation.baseline
        rows.append(
            (
                f"`{search.space}`",
                search.data_name,
                f"{len(trials)}, {sum(trial.state == 'pruned' for trial in trials)}",
                str(estimate_mean([run.get_score("mAP") for run in recipe_runs])),
                str(estimate_mean([run.get_score("mAP") for run in winner_runs])),
                str(estimate_paired_gain(winner_runs, recipe_runs, "mAP")) if has_new_winner else "none",
                format_params(trials[confirmation.winner].params) if has_new_winner else "the recipe's",
            )
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("market", type=Path)
    parser.add_argument("--poses", type=Path, required=True, help="a table of `image` and `pose` for Market-1501")
    parser.add_argument("--ratio-on", nargs="+", default=[], metavar="NAME=DATA", help="more data for the ratio loss")
    parser.add_argument("--only", default="", help="run the studies whose name, SPACE-DATA, has this text")
    parser.add_argument("--trials", type=int, help="default: the space's")
    parser.add_argument("--top", type=int, default=2, help="the number of finalists in addition to the recipe")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every run")
    parser.add_argument("--parallel", type=int, help="default: one trial on each core")
    parser.add_argument("--out", type=Path, default=Path("runs/paper-searches"))
    options = parser.parse_args()
    if any("=" not in dataset for dataset in options.ratio_on):
        parser.error(f"--ratio-on expects NAME=DATA, got {' '.join(options.ratio_on)}")
    searches = list_searches(options.market, options.poses, dict(item.split("=", 1) for item in options.ratio_on))
    options.out.mkdir(parents=True, exist_ok=True)
    try:
        launch = Launch(parallel=options.parallel)
        for search in searches:
            if options.only in search.name:
                study, overrides = options.out / search.name, search.overrides | parse_assignments(options.set)
                api.search(
                    search.space, data=search.data_path, out=study, trials=options.trials, set=overrides, launch=launch
                )
                print(api.confirm(study, top=options.top, seeds=options.seeds, launch=launch), flush=True)
    except UserError as error:
        parser.exit(1, f"{error}\n")
    finally:
        (options.out / "table.md").write_text(table := format_table(searches, options.out), encoding="utf-8")
        print(table, end="")


if __name__ == "__main__":
    main()

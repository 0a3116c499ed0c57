"""The papers' Market-1501 results, at full size."""

from benchmarks.harness import BenchmarkRunner

_CANDIDATES = {
    "bot's losses": {},
    "GeM": {"model.pooling": "gem"},
    "GeM, soft margin": {"model.pooling": "gem", "loss.triplet.soft": True, "loss.triplet.margin": 0},
    "GeM, circle": {"model.pooling": "gem", "loss.terms": "circle+triplet", "loss.circle.gamma": 64},
}
_SHORT = {"train.steps": 6000, "train.schedule": "cosine", "train.warmup": 0.1, "train.lr": 5e-4}


def train_ratio(runner: BenchmarkRunner) -> None:
    runs = {"ratio": {}, "ratio's baseline": {"loss.terms": "normsoftmax"}}
    runner.map_jobs(
        BenchmarkRunner.train_and_record,
        [(label, "ratio", overrides, "test", len(runs)) for label, overrides in runs.items()],
    )


def train_jlsn(runner: BenchmarkRunner) -> None:
    runner.map_jobs(BenchmarkRunner.train_and_record, [("jlsn", "jlsn", {})])


def train_bot(runner: BenchmarkRunner) -> None:
    runner.map_jobs(BenchmarkRunner.train_and_record, [("bot", "bot", {})])


def sweep_ratio_weight(runner: BenchmarkRunner) -> None:
    """Train the ratio recipe at several λ. `train_ratio` covers λ = 1."""
    weights = (0.1, 0.2, 0.5, 1.5, 2.0)[: runner.select_size(5, 1)]
    runner.map_jobs(
        BenchmarkRunner.train_and_record,
        [(f"ratio, λ = {weight}", "ratio", {"loss.ratio.weight": weight}, "test", 5) for weight in weights],
    )


def search_bot_variants(runner: BenchmarkRunner) -> None:
    """Compare short variants of `bot` on validation, and score only the best on the test split."""
    runs = [(f"candidate: {name}", "bot", _SHORT | overrides, "validation") for name, overrides in _CANDIDATES.items()]
    scores = runner.map_jobs(BenchmarkRunner.train_and_record, runs)
    label, recipe, overrides, _ = runs[scores.index(max(filter(None, scores)))]
    runner.train_and_record(label.replace("candidate", "winner"), recipe, overrides)

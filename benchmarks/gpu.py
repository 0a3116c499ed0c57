"""GPU benchmarks: numerical correctness, the papers' scores, searches and throughput.

    python -m benchmarks.gpu --data MARKET --jobs 8

The parts run in order of importance, and append each result to `--out`. A repeated command skips the parts and
training runs that are complete. Each part is sized for 8 minutes on an H100, and `auto` for 11. No network is
needed once the weights are in the Hugging Face cache, and only `searches` and `auto` need Ray, Optuna and MLflow.
"""

import argparse
import importlib.util
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.harness import BenchmarkRunner
from benchmarks.on_gpu import correctness, papers, speed, studies
from reidsearch.config.recipes import parse_assignments

PARTS = {
    "right": correctness.check_precision_modes,
    "reuse": correctness.check_compiled_reuse,
    "scores": correctness.check_scores,
    "ratio": papers.train_ratio,
    "bot": papers.train_bot,
    "jlsn": papers.train_jlsn,
    "searches": studies.run_searches,
    "auto": studies.run_auto,
    "profile": speed.profile_step,
    "speed": speed.measure_resnet,
    "tvtr": speed.measure_tvtr,
    "evaluation": speed.measure_evaluation,
    "sharing": speed.measure_gpu_sharing,
    "curve": papers.sweep_ratio_weight,
    "search": papers.search_bot_variants,
}
_NEED_SERVICES = ("searches", "auto")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all if none is named")
    parser.add_argument("--data", type=Path, help="Market-1501; by default, the generated demo data")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu.jsonl"))
    parser.add_argument("--jobs", type=int, default=1, help="number of concurrent untimed runs")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--rehearse", action="store_true", help="toy size, on any device")
    options = parser.parse_args()
    runner = BenchmarkRunner(options.out, options.data, options.rehearse, options.jobs, parse_assignments(options.set))
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"unknown part {min(unknown)}; choose from {', '.join(PARTS)}")
    run_settings, failed_parts = {"data": str(options.data), "rehearsed": options.rehearse, "set": options.set}, []
    for part in options.parts or PARTS:
        if runner.find_result(f"{part} is done", **run_settings):
            continue
        if part in _NEED_SERVICES and not all(map(importlib.util.find_spec, ("ray", "optuna", "mlflow"))):
            runner.record_result(f"{part} needs Ray, Optuna and MLflow")
            continue
        previous_count = len(runner.load_results())
        runner.run_guarded(PARTS[part])
        if any(
            result["what"] == "error" or result.get("passed") is False
            for result in runner.load_results()[previous_count:]
        ):
            failed_parts.append(part)
        else:
            runner.record_result(f"{part} is done", **run_settings)
    sys.exit(f"These parts failed: {', '.join(failed_parts)}" if failed_parts else 0)


if __name__ == "__main__":
    main()

"""Training, evaluation and their benchmark run where the search's dependencies are not installed."""

import json
import subprocess
import sys

import pytest

from tests.helpers import ROOT

SCRIPT = """
import runpy, sys
sys.modules.update(dict.fromkeys(["ray", "optuna", "mlflow"]))
sys.argv = ["gpu.py", "--rehearse", "--out", sys.argv[1], "reuse", "scores", "jlsn", "auto", "profile", "tvtr", "jlsn"]
runpy.run_path("benchmarks/gpu.py", run_name="__main__")
"""


@pytest.mark.slow
def test_gpu_benchmark_runs_without_ray_optuna_or_mlflow(tmp_path):
    result = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / "out"], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    result_names = [json.loads(line)["what"] for line in (tmp_path / "out").read_text().splitlines()]
    assert {"reuse", "tvtr, conventional loop", "profile"} <= set(result_names)
    assert result_names.count("jlsn is done") == 1
    assert "auto needs Ray, Optuna and MLflow" in result_names
    assert "auto is done" not in result_names

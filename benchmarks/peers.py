"""Compare reidsearch with torchreid, fast-reid's Cython evaluator and the textbook Ray Tune stack, on the CPU.

    python -m benchmarks.peers MARKET [--only NAME...] [--repeats 3]

The peers are installed from PyPI into runs/peers, on top of this environment's torch. The two sides alternate, each in
a separate process on one thread. A ratio is their time divided by ours.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import time
import zipfile
from pathlib import Path
from typing import Any

from benchmarks import generated
from benchmarks.baselines.ranking import GRID, write_embeddings
from benchmarks.harness import BenchmarkRunner, summarize_values

PEER_DIRECTORY = Path("runs/peers").resolve()
PEERS = "torchreid==0.2.5 beautifulsoup4 absl-py markdown cython gdown opencv-python-headless tensorboard"
BACKBONES = {"ResNet-18": "resnet18.tv_in1k", "MobileNetV3": "mobilenetv3_small_100.lamb_in1k"}

_CHILD_SCRIPT = """
import importlib, json, sys
from pathlib import Path
module, function, arguments = json.loads(sys.argv[1])
arguments = [Path(value) if str(value).startswith("/") else value for value in arguments]
result = getattr(importlib.import_module(f"benchmarks.baselines.{module}"), function)(*arguments)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print("\\n" + json.dumps(result | {"peak_gb": peak * 1024 / 1e9}))
"""


def ensure_peer_python() -> Path:
    """Create the peers' virtual environment if it is missing, and return its interpreter."""
    python = PEER_DIRECTORY / "bin" / "python"
    packages = Path(sysconfig.get_path("purelib", vars={"base": PEER_DIRECTORY}))
    if not list(packages.glob("rank_cy*.so")):
        subprocess.run([sys.executable, "-m", "venv", PEER_DIRECTORY], check=True)
        (packages / "ours.pth").write_text(sysconfig.get_path("purelib"))
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS.split()], check=True)
        subprocess.run(
            [python, "-m", "pip", "download", "--quiet", "--no-deps", "-d", PEER_DIRECTORY, "fastreid==1.4.0"],
            check=True,
        )
        with zipfile.ZipFile(next(PEER_DIRECTORY.glob("fastreid*.whl"))) as wheel:
            (packages / "rank_cy.pyx").write_bytes(wheel.read("fastreid/evaluation/rank_cylib/rank_cy.pyx"))
        headers = {"CFLAGS": f"-O3 -w -I{sysconfig.get_path('purelib')}/numpy/_core/include"}
        subprocess.run(
            [PEER_DIRECTORY / "bin" / "cythonize", "-qi", "rank_cy.pyx"],
            cwd=packages,
            env=os.environ | headers,
            check=True,
        )
    return python


def build_command(module: str, function_prefix: str, side: str, *arguments: Any) -> list[str]:
    """Return the command that calls `{function_prefix}_{side}(*arguments)` in `benchmarks.baselines.{module}`."""
    python = ensure_peer_python() if side == "theirs" else sys.executable
    return [str(python), "-c", _CHILD_SCRIPT, json.dumps([module, f"{function_prefix}_{side}", arguments], default=str)]


def get_peer_environment() -> dict[str, str]:
    return os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(Path.cwd())}


def measure_workload(module: str, workload: str, side: str, *arguments: Any) -> dict[str, Any]:
    """Run `measure_{workload}_{side}` in a subprocess. Unless it returns `seconds`, the process is timed."""
    command = build_command(module, f"measure_{workload}", side, *arguments)
    start = time.perf_counter()
    process = subprocess.run(command, env=get_peer_environment(), capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return {"seconds": time.perf_counter() - start} | json.loads(process.stdout.splitlines()[-1])


def ensure_embeddings_file(name: str, size: tuple[int, int, int]) -> Path:
    if not (file := PEER_DIRECTORY / f"{name}.parquet").exists():
        write_embeddings(file, size)
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("market", type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", default=[""], help="name prefixes of the comparisons to run")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    ensure_peer_python()
    runner, market = BenchmarkRunner(Path("runs/peers.jsonl")), options.market
    market_embeddings = ensure_embeddings_file("market", generated.MARKET)
    comparisons = {
        "scores": ("ranking", "scores", market_embeddings),
        "rerank": ("ranking", "rerank", market_embeddings),
        "batches 128x64": ("loops", "batches", market, 128),
        "batches 256x128": ("loops", "batches", market, 256),
        **{
            f"{workload}, {name}": ("loops", workload, market, backbone)
            for workload in ("training", "embedding")
            for name, backbone in BACKBONES.items()
        },
        "overhead, their actors reused": ("searches", "overhead", True),
        "overhead, Tune's default": ("searches", "overhead", False),
    }
    for name, (module, workload, *arguments) in comparisons.items():
        if not name.startswith(tuple(options.only)):
            continue
        sides = ("ours", "theirs")
        repeats = [
            [measure_workload(module, workload, side, *arguments) for side in sides] for _ in range(options.repeats)
        ]
        ours, theirs = sorted(repeats, key=lambda pair: pair[1]["seconds"] / pair[0]["seconds"])[len(repeats) // 2]
        runner.record_result(
            name,
            ratio=summarize_values(pair[1]["seconds"] / pair[0]["seconds"] for pair in repeats),
            ours=ours,
            theirs=theirs,
        )
        if name == "rerank":
            grid = measure_workload(module, "grid", "ours", market_embeddings)
            runner.record_result(
                "rerank grid",
                ours=grid,
                ratio_to_that_many_of_their_runs=len(GRID) * theirs["seconds"] / grid["seconds"],
            )
            runner.record_result(
                "rerank at MSMT17's size",
                ours=measure_workload(module, workload, "ours", ensure_embeddings_file("msmt", generated.MSMT)),
            )


if __name__ == "__main__":
    main()

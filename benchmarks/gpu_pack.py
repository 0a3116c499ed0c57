"""Pack what `benchmarks.gpu` needs on a machine with torch, timm and pyarrow, but no network.

    python -m benchmarks.gpu_pack MARKET --out pack [--python-version 3.12] [--piece-mb 56]

The pack has wheels of the other dependencies, the weights in half precision, and Market-1501 without its junk images.
Copy all of `--out` to the machine, in several transfers if necessary. There, from the checkout:

    . pack/unpack.sh && python -m benchmarks.gpu --data "$MARKET" --jobs 8
"""

import argparse
import io
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import safetensors.torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from reidsearch.config.schema import ModelConfig
from reidsearch.data.readers.market import SPLIT_DIRECTORIES
from reidsearch.models.weights import WeightsUnavailableError, resolve_weights_file

BACKBONES = (
    "resnet50.tv_in1k",
    "vit_large_patch14_dinov2.lvd142m",
    "vit_base_patch14_dinov2.lvd142m",
    "vit_small_patch14_dinov2.lvd142m",
    "mobilenetv3_small_100.lamb_in1k",
)
_EXCLUDED_PACKAGES = {"torch", "timm", "av"}
"""Already on the target machine, or unused there."""
_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux_2_24_x86_64", "manylinux2014_x86_64")
_UNPACK = """\
PACK=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd) && INTO=${INTO:-/tmp/reidsearch-pack}
if [ ! -e "$INTO/done" ]; then
  mkdir -p "$INTO" && cat "$PACK"/piece-* | tar x -C "$INTO" &&
    python -m pip install --quiet --no-index --no-deps --upgrade --target "$INTO/site" "$INTO"/wheels/*.whl &&
    touch "$INTO/done" || return 1
fi
export PYTHONPATH="$PWD:$INTO/site" HF_HUB_CACHE="$INTO/hub" HF_HUB_OFFLINE=1 MARKET="$INTO/Market-1501"
"""


def list_dependencies() -> list[str]:
    """Return the transitive dependencies, pinned to the installed versions."""
    pending, seen = [Requirement("reidsearch")], {}
    while pending:
        requirement = pending.pop()
        name, extras = canonicalize_name(requirement.name), {"", *requirement.extras}
        if name not in _EXCLUDED_PACKAGES and not extras <= seen.get(name, set()):
            seen[name] = seen.get(name, set()) | extras
            for dependency in map(Requirement, metadata.requires(name) or []):
                if not dependency.marker or any(dependency.marker.evaluate({"extra": extra}) for extra in extras):
                    pending.append(dependency)
    return [f"{name}=={metadata.version(name)}" for name in sorted(seen.keys() - {"reidsearch"})]


def iter_weight_files() -> Iterator[tuple[str, bytes]]:
    """Yield the path and content of each file of a Hugging Face cache that holds `BACKBONES`."""
    for name in BACKBONES:
        try:
            file = resolve_weights_file(ModelConfig(backbone=name))
        except WeightsUnavailableError as error:
            sys.exit(f"Cannot download {name}, which the pack requires: {error.__cause__}")
        assert file
        state = safetensors.torch.load_file(file)
        half_state = {
            key: tensor.half() if tensor.is_floating_point() and tensor.ndim > 1 else tensor
            for key, tensor in state.items()
        }
        repository, revision = f"hub/{file.parents[2].name}", file.parent.name
        yield f"{repository}/snapshots/{revision}/{file.name}", safetensors.torch.save(half_state)
        yield f"{repository}/refs/main", revision.encode()


def write_pack(market: Path, output_directory: Path, python_version: str, piece_bytes: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as archive_file:
        options = [
            "--quiet",
            "--no-deps",
            "--only-binary=:all:",
            f"--python-version={python_version}",
            f"--dest={scratch}",
        ]
        options += [f"--platform={platform}" for platform in _PLATFORMS]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, *list_dependencies()], check=True)
        with tarfile.open(fileobj=archive_file, mode="w", format=tarfile.GNU_FORMAT, dereference=True) as archive:
            archive.add(scratch, "wheels")
            for name, content in iter_weight_files():
                (entry := tarfile.TarInfo(name)).size = len(content)
                archive.addfile(entry, io.BytesIO(content))
            for image in (
                image
                for directory in SPLIT_DIRECTORIES["Market-1501"]
                for image in market.glob(f"{directory}/[0-9]*.jpg")
            ):
                archive.add(image, f"Market-1501/{image.relative_to(market)}")
        archive_file.seek(0)
        output_directory.mkdir(parents=True)
        for index, piece in enumerate(iter(lambda: archive_file.read(piece_bytes), b"")):
            (output_directory / f"piece-{index:03}").write_bytes(piece)
    (output_directory / "unpack.sh").write_text(_UNPACK)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("market", type=Path, help="the directory that contains bounding_box_train")
    parser.add_argument("--out", type=Path, required=True, help="a new directory")
    parser.add_argument("--python-version", default="{}.{}".format(*sys.version_info), help="of the other machine")
    parser.add_argument("--piece-mb", type=int, default=56)
    options = parser.parse_args()
    if options.out.exists() or not (options.market / "bounding_box_train").is_dir():
        parser.error("--out must be new, and MARKET must contain bounding_box_train")
    write_pack(options.market, options.out, options.python_version, options.piece_mb * 10**6)

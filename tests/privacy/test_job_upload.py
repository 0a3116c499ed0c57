"""A submitted job uploads only the files that its space refers to. Ray's job client is a mock."""

import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from reidsearch.cli.job_submission import submit_command
from reidsearch.config.launch import Launch
from reidsearch.errors import UserError
from reidsearch.execution import submission


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """A function that writes `files`, submits `search project/space.yaml`, and returns its arguments and upload."""
    job = SimpleNamespace()

    def submit_job(entrypoint, runtime_env):
        root = Path(runtime_env["working_dir"])
        job.arguments = shlex.split(entrypoint)[3:-2]
        job.files = {str(file.relative_to(root)) for file in root.rglob("*") if file.is_file()}

    def write_and_submit(files, *options):
        for name, content in ({"secrets.yaml": "token: x", "unrelated.py": ""} | files).items():
            (file := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(content)
        space = str(tmp_path / "project/space.yaml")
        monkeypatch.setattr(sys, "argv", ["reidsearch", "search", space, *options])
        submit_command(Launch(address="http://127.0.0.1:8265"), space, Path("/runs/study"))
        return job

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(submission, "JobSubmissionClient", lambda address: SimpleNamespace(submit_job=submit_job))
    return write_and_submit


def test_unreferenced_siblings_are_not_uploaded(submit):
    job = submit({"space.yaml": "recipe: ratio\nset: {model.backbone: 'hf-hub:timm/resnet18'}"})
    assert (job.arguments, job.files) == (["search", "space.yaml"], {"space.yaml"})


def test_recipes_plugins_and_their_imports_are_uploaded(submit):
    files = {
        "space.yaml": "recipe: recipes/child.yaml\nsearch: {model.backbone: [toy, 'net.py:make']}",
        "recipes/child.yaml": "recipe: parent.yml\nplugins: {own: 'losses:Own'}",
        "recipes/parent.yml": "recipe: ratio",
        "net.py": "import torch\nfrom blocks import Block",
        "blocks.py": "",
    }
    assert submit(files | {"recipes/losses.py": ""}).files == {*files, "losses.py"}


def test_recipe_in_parent_directory_keeps_its_relative_path(submit):
    job = submit({"space.yaml": "recipe: ../base.yaml", "../base.yaml": "recipe: ratio"})
    assert (job.arguments[1], job.files) == ("project/space.yaml", {"project/space.yaml", "base.yaml"})


@pytest.mark.parametrize("plugin_path", ["project/loss.py", "loss.py"])
def test_plugin_named_by_set_option_is_uploaded(submit, plugin_path):
    job = submit({"space.yaml": "recipe: ratio", "loss.py": ""}, "--set", f"plugins.own={plugin_path}:Own")
    assert (job.arguments[-1], job.files) == ("plugins.own=loss.py:Own", {"space.yaml", "loss.py"})


def test_missing_plugin_is_refused_before_submission(submit):
    with pytest.raises(UserError, match=r"loss\.py does not exist"):
        submit({"space.yaml": "recipe: ratio\nplugins: {own: 'loss.py:Own'}"})

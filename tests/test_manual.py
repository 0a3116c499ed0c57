"""The manual's examples run, and its links resolve."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import COMMAND, ROOT, TINY, write_yaml

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]


def read_page(page):
    return page.read_text(encoding="utf-8")


def run_shell(script, directory):
    """Run `script` in bash, failing at its first error. This interpreter's scripts are first on PATH."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"


def list_anchors(page):
    """Return the anchors that GitHub derives from the page's headings."""
    prose = re.sub(r"```.*?```", "", read_page(page), flags=re.DOTALL)
    return [re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.+)", prose)]


def create_tiny_checkout(directory):
    """Copy the Makefile, with a `.venv` that counts as installed and whose `reidsearch` trains a tiny network."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, directory)
    (bin_directory := directory / ".venv/bin").mkdir(parents=True)
    (directory / ".venv/installed").touch()
    (bin_directory / "activate").write_text(f"PATH={shlex.quote(str(bin_directory))}:$PATH\n")
    overrides = [f"--set={key}={json.dumps(value)}" for key, value in TINY.items()]
    auto_overrides = [override for override in overrides if not override.startswith("--set=train.steps=")]
    (bin_directory / "reidsearch").write_text(
        f"""#!/bin/sh
        case "$1" in
            search) set -- "$@" {shlex.join(overrides)} ;;
            auto) set -- "$@" {shlex.join(auto_overrides)} ;;
        esac
        exec {shlex.join(COMMAND)} "$@"
        """
    )
    (bin_directory / "reidsearch").chmod(0o755)


@pytest.mark.slow
def test_readme_commands_produce_report_model_and_picture(tmp_path, people):
    create_tiny_checkout(tmp_path)
    for name in ("photos", "gallery"):
        shutil.copytree(people.parent, tmp_path / name, ignore=shutil.ignore_patterns("*.csv"))
    shutil.copytree(people.parent / "demo0000", tmp_path / "new-photos")
    script = "".join(re.findall(r"```sh\n(.*?)```", read_page(README), re.DOTALL))
    # `make test` would install packages and run this suite, so make only resolves the target.
    script = re.sub(r"--time \w+", "--time 30s", script).replace("make test", "make --dry-run test")
    run_shell(script, tmp_path)
    assert (tmp_path / "runs/demo/report/index.html").is_file()
    assert (tmp_path / "runs/mine/model/model.safetensors").is_file()
    assert (tmp_path / "matches.png").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if "\n$ " in read_page(page)], ids=lambda page: page.name)
def test_console_examples_succeed(page, tmp_path, people):
    """A code block with a title is written to that file, and each `$` line is run."""
    text = read_page(page)
    for name, content in re.findall(r'```\w+ title="(.+?)"\n(.*?)```', text, re.DOTALL):
        (tmp_path / name).write_text(content, encoding="utf-8")
    # This file shadows the built-in recipe, whose weights would need a download.
    write_yaml(tmp_path / "quickstart", recipe="ratio-cpu", set=TINY)
    shutil.copytree(people.parent, tmp_path / "images")
    for command in re.findall(r"^\$ (.+)", text, re.MULTILINE):
        run_shell(command, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve_to_files_and_headings(page):
    broken_links = []
    for link in re.findall(r"\]\((?!http)([^)]+)\)", read_page(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []

"""Escaping of user-supplied text in each table format."""

import csv
import io
import shutil
import subprocess

import pytest

from reidsearch.analysis.intervals import Estimate
from reidsearch.reporting.tables import Table

TABLE = Table("t", "T", ["name", "mAP"], [["=1+1", Estimate(-1.5, 0.25)], ["a|b_\\c & <d>", -2.0]])


def test_csv_escapes_formulas_and_splits_intervals():
    assert list(csv.reader(io.StringIO(TABLE.to_csv()))) == [
        ["name", "mAP", "mAP ± 95% CI"],
        ["'=1+1", "-1.50", "0.25"],
        ["a|b_\\c & <d>", "-2.00", ""],
    ]


def test_markdown_escapes_special_characters():
    assert r"a\|b\_\\c \& \<d\>" in TABLE.to_markdown()


def test_latex_escapes_special_characters():
    latex = TABLE.to_latex()
    assert r"a\textbar{}b\_\textbackslash{}c \& \textless{}d\textgreater{} & -2.00 \\" in latex
    assert r"-1.50 $\pm$ 0.25" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_latex_with_special_characters_compiles(tmp_path):
    names = ["a_b & 50% #1 $x$ {y} ~^\\", "[1] * <b> |", '"q" -- !` Zoë', "λ=0.1 ε Δ β 140×70 ± …/x → “é”"]
    table = Table("t", "T", ["name_1", "Δ mAP"], [[name, Estimate(-1.5, 0.25)] for name in names])
    source = (
        f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{table.to_latex()}\\end{{document}}"
    )
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    result = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stdout.decode(errors="replace")

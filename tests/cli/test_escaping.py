"""Control characters in users' text never reach the terminal."""

import csv
import io
import json

import pytest

from reidsearch.cli.output import print_table
from reidsearch.reporting.tables import Table
from reidsearch.utils.console import EscapingStream, get_logger
from tests.helpers import run_cli, write_noise_image

NAME = "ann\x1b]0;title\x07\x1b[2J\x9b31m\r\u202e"
ESCAPED_NAME = r"ann\u001b]0;title\u0007\u001b[2J\u009b31m\u000d\u202e"


def test_message_is_escaped(capsys):
    get_logger("reidsearch.data").info(f"Cannot read {NAME}")
    assert capsys.readouterr().err == f"Cannot read {ESCAPED_NAME}\n"


def test_table_cell_is_escaped_and_stays_on_one_line(capsys):
    print_table(["identity", "score"], [[f"{NAME}\n", "1"]])
    header, row = capsys.readouterr().out.splitlines()
    assert row == rf"{ESCAPED_NAME}\u000a  1"
    assert header.index("score") == len(row) - 1


def test_escaped_json_decodes_to_original_text():
    EscapingStream(output := io.StringIO()).write(json.dumps(NAME, ensure_ascii=False))
    assert output.getvalue().isprintable()
    assert json.loads(output.getvalue()) == NAME


@pytest.mark.parametrize("text", ["=1+1", " +1", "\t-1", "\r@A1", "\x1b[2J"])
def test_report_csv_cell_is_neither_formula_nor_escape_sequence(text):
    [_, [cell]] = csv.reader(io.StringIO(Table("name", "title", ["identity"], [[text]]).to_csv()))
    assert cell[0] in "'\\"
    assert cell.isprintable()


def test_command_output_is_escaped(tmp_path):
    for identity in range(8):
        for index in range(3):
            write_noise_image(tmp_path / NAME / str(identity) / f"{index}.png")
    result = run_cli("data", "check", tmp_path / NAME, cwd=tmp_path)
    assert ESCAPED_NAME in result.stdout
    assert (result.stdout + result.stderr).replace("\n", "").isprintable()


def test_usage_error_is_escaped():
    assert "\x1b" not in run_cli("status", "study", NAME, ok=False).stderr

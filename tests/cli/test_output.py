"""The layout of printed tables."""

from reidsearch.cli.output import print_table


def test_piped_row_is_not_wrapped(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    cell = " ".join(["word"] * 200)
    print_table(["text", "score"], [[cell, "1"]])
    assert capsys.readouterr().out.splitlines()[1:] == [f"{cell}  1"]


def test_terminal_row_wraps_without_losing_text(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "40")
    print_table(["path"], [["z" * 100]])
    assert [line.count("z") for line in capsys.readouterr().out.splitlines()[1:]] == [40, 40, 20]


def test_markup_and_emoji_codes_are_printed_literally(capsys):
    print_table(["[red]camera"], [["[/bold] :cat:"]])
    assert capsys.readouterr().out == "[red]camera\n[/bold] :cat:\n"


def test_numeric_column_is_right_aligned(capsys):
    print_table(["name", "score"], [["ann", "1.5"]], numeric=["score"])
    assert capsys.readouterr().out == "name  score\nann     1.5\n"

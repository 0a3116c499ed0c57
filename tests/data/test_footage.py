"""Recognising a directory of tracked footage."""

from reidsearch.data.mot.footage import list_sequences


def test_any_number_of_sequence_directories_is_footage(tmp_path):
    sequences = [tmp_path / f"door{index:02}" for index in range(30)]
    for sequence in sequences:
        (sequence / "img1").mkdir(parents=True)
    assert list_sequences(tmp_path) == []
    for sequence in sequences:
        (sequence / "gt").mkdir()
    assert list_sequences(tmp_path) == sequences

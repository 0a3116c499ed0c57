"""Read MSMT17, versions 1 and 2."""

from dataclasses import replace
from pathlib import Path

from reidsearch.config.schema import DataConfig
from reidsearch.data.dataset import TEST_SPLITS, TRAINING_SPLITS, Dataset, ImageRow, build_table, mask_rows, with_column
from reidsearch.data.labels import is_junk
from reidsearch.data.readers.file_names import MSMT_NAME
from reidsearch.data.readers.list_files import iter_list_entries

# list_val.txt repeats the training identities, so it cannot serve as a held-out split.
_SPLITS_BY_LIST = {"train": "train", "val": "train", "query": "query", "gallery": "gallery"}
_PUBLISHED_IDENTITY_COUNTS = (1041, 3060)


def is_layout(directory: Path) -> bool:
    """Return whether `directory` has MSMT17's `list_train.txt`."""
    return (directory / "list_train.txt").is_file()


def read_dataset(directory: Path, data: DataConfig) -> Dataset:
    """Read the four list files in `directory`. Identities get the prefix `train-` or `test-`."""
    rows, problems = [], []
    for name, split in _SPLITS_BY_LIST.items():
        partition = "train" if split == "train" else "test"
        image_directory = (
            directory / partition if (directory / partition).is_dir() else directory / f"mask_{partition}_v2"
        )
        for path, label, origin in iter_list_entries(directory / f"list_{name}.txt"):
            if len(fields := path.rpartition("/")[2].split("_")) < 3:
                problems.append(f"{origin}: the third field of the name must be the camera, got {path}")
            else:  # train and test both number their identities from 0
                rows.append(
                    ImageRow(f"{image_directory}/{path}", f"{partition}-{label}", fields[2], split, origin=origin)
                )
    published = {"train": 32621, "query": 11659, "gallery": 82161}
    return Dataset("MSMT17", build_table(rows), published=published, problems=tuple(problems))


def disambiguate_test_identities(dataset: Dataset, directory: Path) -> Dataset:
    """Prefix the identities with `train-` or `test-` if `dataset` is MSMT17 in another layout.

    MSMT17 numbers both its training and its test identities from 0. It is recognised by the name of `directory`, its
    file names or its identity counts. Any other data set is returned unchanged, since a shared identity is a leak
    there.
    """
    table = dataset.table
    test_mask = mask_rows(table, "split", "test", *TEST_SPLITS)
    train_mask = mask_rows(table, "split", *TRAINING_SPLITS)
    train_identities = set(table["identity"].filter(train_mask).unique().to_pylist())
    test_identities = set(table["identity"].filter(test_mask).unique().to_pylist())
    if not train_identities & test_identities:
        return dataset
    has_msmt_name = "msmt" in f"{directory.parent.name}/{directory.name}".lower() or MSMT_NAME.match(
        Path(table["path"][0].as_py()).name
    )
    if not has_msmt_name and (len(train_identities), len(test_identities)) != _PUBLISHED_IDENTITY_COUNTS:
        return dataset
    identities = [
        identity if is_junk(identity) else f"{'test' if is_test else 'train'}-{identity}"
        for identity, is_test in zip(table["identity"].to_pylist(), test_mask, strict=True)
    ]
    note = "Read as MSMT17, whose identity numbers restart in the test split: equal numbers are different people."
    return replace(dataset, table=with_column(table, "identity", identities)).with_messages([note])

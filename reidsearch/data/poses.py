"""Read pose labels from the table that `data.poses` names."""

from dataclasses import replace
from pathlib import Path

from reidsearch.data.dataset import POSES, Dataset, format_examples, with_column
from reidsearch.data.regions import split_region
from reidsearch.data.tabular_io import read_text_table

POSE_NAMES = {pose: pose for pose in POSES} | {"left": "side", "right": "side", "": None}


def add_poses(dataset: Dataset, file: Path) -> Dataset:
    """Return `dataset` with the poses from `file`, a table with the columns `image` and `pose`.

    `image` is a file name, or a path suffix long enough to be unambiguous. Invalid poses, and names that match several
    identities, are reported as problems.
    """
    poses_by_name: dict[str, str | None] = {}
    problems = []
    pose_table = read_text_table(file, ("image", "pose"), ())
    for row, (image, pose) in enumerate(zip(pose_table.columns["image"], pose_table.columns["pose"], strict=True)):
        if pose.lower() in POSE_NAMES:
            poses_by_name[image.replace("\\", "/").removeprefix("./")] = POSE_NAMES[pose.lower()]
        else:
            problems.append(
                f"{pose_table.format_origin(row)}: pose is {pose!r}; use {', '.join(POSES)} or leave it empty"
            )
    poses = dataset.table["pose"].to_pylist()
    identities_by_name: dict[str, str] = {}
    columns = (dataset.table[name].to_pylist() for name in ("path", "identity"))
    for row_index, (path, identity) in enumerate(zip(*columns, strict=True)):
        parts = split_region(path)[0].split("/")
        if name := next(
            (suffix for start in range(len(parts)) if (suffix := "/".join(parts[start:])) in poses_by_name), None
        ):
            poses[row_index] = poses_by_name[name]
            if identities_by_name.setdefault(name, identity) != identity:
                problems.append(f"{file.name}: {name} matches images of several identities; add its directory")
    labelled_table = with_column(dataset.table, "pose", poses)
    notes = list(pose_table.notes)
    if unused_names := [name for name in poses_by_name if name not in identities_by_name]:
        notes.append(
            f"{file.name}: {len(unused_names):,} rows name no image of the data: {format_examples(unused_names)}."
        )
    return replace(dataset, table=labelled_table).with_messages(notes, dict.fromkeys(problems))

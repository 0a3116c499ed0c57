"""Parts of the report's first screen: the winner's changes, and the command to run next."""

import shlex

from reidsearch.config.batch_size import DERIVED_KEYS
from reidsearch.config.keys import FlatConfig
from reidsearch.records import Trial
from reidsearch.reporting.elements import CodeBlock
from reidsearch.reporting.tables import format_cell, to_cell
from reidsearch.study.automl_record import MODEL_DIRECTORY
from reidsearch.study.directory import StudyDirectory

_CAPTION_SUFFIX = ", run this in the study's parent directory:"


def describe_changes(winner: Trial, baseline_config: FlatConfig) -> list[str]:
    """Return a line `key: old → new` for each parameter of `winner` that differs from `baseline_config`.

    If `train.images` is searched, `train.identities` and `train.steps` are compared too, because they may follow it.
    """
    derived_keys = DERIVED_KEYS if "train.images" in winner.params else ()
    new_values = winner.params | {key: winner.config[key] for key in derived_keys}
    return [
        f"{key}: {format_cell(to_cell(old)) or 'null'} → {format_cell(to_cell(new)) or 'null'}"
        for key, new in new_values.items()
        if (old := baseline_config.get(key, "unused")) != new
    ]


def format_command(directory: StudyDirectory, purpose: str, *arguments: str) -> CodeBlock:
    """Return the command `reidsearch *arguments`, captioned with `purpose`. `DIR` becomes the name of `directory`."""
    name = f"./{directory.path.name}" if directory.path.name.startswith("-") else directory.path.name
    command = shlex.join(["reidsearch", *(argument.replace("DIR", name) for argument in arguments)])
    return CodeBlock(purpose + _CAPTION_SUFFIX, command)


def add_local_sweep(directory: StudyDirectory, next_command: CodeBlock, *, needs_confirmation: bool) -> CodeBlock:
    """Add `sweep --around` to `next_command`, after it if that is `confirm`, which may change the winner."""
    sweep = format_command(
        directory, "To measure each key's curve and its part of the gain", "sweep", "--around", "DIR"
    )
    first, second = (next_command, sweep) if needs_confirmation else (sweep, next_command)
    first_purpose, second_purpose = (block.caption.removesuffix(_CAPTION_SUFFIX) for block in (first, second))
    caption = f"{first_purpose}, and then {second_purpose.removeprefix('To ')}{_CAPTION_SUFFIX}"
    return CodeBlock(caption, f"{first.text}\n{second.text}")


def suggest_next_command(directory: StudyDirectory, *, has_result: bool, needs_confirmation: bool) -> CodeBlock:
    """Return the next command for the study in `directory`.

    `has_result` is whether it has a complete trial or, for `auto`, a model. `needs_confirmation` is whether its best
    trial is an unconfirmed selection among several.
    """
    if directory.is_running or not has_result:
        return format_command(directory, "To show its progress", "status", "DIR")
    model_path = f"DIR/{MODEL_DIRECTORY}"
    if (directory.path / MODEL_DIRECTORY / "model.safetensors").is_file():
        return format_command(directory, "To match images against a gallery", "match", model_path, "GALLERY", "IMAGES")
    if needs_confirmation:
        return format_command(directory, "To test the lead on fresh seeds", "confirm", "DIR")
    return format_command(directory, "To train the selected trial", "train", "DIR/best.yaml", "--out", model_path)

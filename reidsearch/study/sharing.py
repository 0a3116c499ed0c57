"""The part of a study that may leave the machine: no images, file or identity names, directories or hosts."""

from contextlib import suppress
from typing import get_args

import numpy as np

from reidsearch.errors import UserError
from reidsearch.records.anonymization import anonymize_record, anonymize_trial
from reidsearch.study.best_trial import format_export, select_best_trial
from reidsearch.study.directory import Stage, StudyDirectory
from reidsearch.study.metadata import StudyMetadata
from reidsearch.study.previews import read_preview
from reidsearch.utils.files import write_text

_PUBLIC_ARRAYS = ("identity", "modality", "vectors", "untrained_vectors", "plane")
"""The preview arrays behind the embedding plots. `identity` holds class indices, not names."""


def anonymize_study(metadata: StudyMetadata) -> StudyMetadata:
    """Return a copy of `metadata` without directories, and without the addresses of its services."""
    return anonymize_record(metadata.model_copy(update={"services": {}}))


class PublicStudy:
    """An anonymized snapshot of the study in `source`."""

    def __init__(self, source: StudyDirectory) -> None:
        self.source, self.metadata = source, anonymize_study(source.load_metadata())
        self.trials = {stage: list(map(anonymize_trial, source.load_trials(stage))) for stage in get_args(Stage)}

    def write_files(self, target: StudyDirectory) -> None:
        """Write a study directory from the snapshot. No file is copied, so unknown files and arrays are omitted."""
        target.save_metadata(self.metadata)
        for stage, trials in self.trials.items():
            for trial in trials:
                target.save_trial(stage, trial)
                if preview := read_preview(self.source.get_trial_path(stage, trial.number, ".npz")):
                    arrays = {name: preview[name] for name in _PUBLIC_ARRAYS if name in preview}
                    np.savez(target.get_trial_path(stage, trial.number, ".npz"), **arrays)  # type: ignore[arg-type]
        target.write_table(self.trials["trials"], self.metadata)
        with suppress(UserError):  # a sweep or an unfinished search has no best trial
            write_text(
                target.path / "best.yaml",
                format_export(self.metadata, *select_best_trial(self.metadata, self.trials["trials"])),
            )

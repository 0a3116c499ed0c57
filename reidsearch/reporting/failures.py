"""Tables of a model's retrieval errors and of suspected label errors, with thumbnails of each case."""

from collections.abc import Iterator

from reidsearch.reporting.elements import Note
from reidsearch.reporting.tables import Cell, Table
from reidsearch.study.previews import Preview

_THUMBNAIL_HEADING = "image, nearest match, nearest non-match"


def build_failure_tables(preview: Preview, run_description: str, name_suffix: str) -> Iterator[Table | Note]:
    """Yield the tables and notes of a run's error analysis.

    Parameters
    ----------
    preview
        The run's preview. One without an error analysis, such as a shared one, yields nothing.
    run_description
        A noun phrase that names the run and its split.
    name_suffix
        Appended to each table's file name.
    """
    if "labels_checked" not in preview:
        return

    def build_table(prefix: str, name: str, title: str, columns: list[str], note: str, first_column: int = 0) -> Table:
        """Tabulate the preview's arrays `{prefix}_*`, omitting the text columns before `first_column`."""
        text_rows, number_rows = preview[f"{prefix}_names"].tolist(), preview[f"{prefix}_numbers"].tolist()
        rows: list[list[Cell]] = [
            [*texts[first_column:], *numbers] for texts, numbers in zip(text_rows, number_rows, strict=True)
        ]
        images = preview[f"{prefix}_images"]
        if len(images) < len(rows):
            note += f" All {len(rows):,} are listed, and the first {len(images)} have thumbnails."
        thumbnails = {_THUMBNAIL_HEADING: [*images, *[images[0, :0]] * (len(rows) - len(images))]}
        return Table(name + name_suffix, title, columns, rows, note, thumbnails=thumbnails)

    yield Note(f"Errors of {run_description}, without re-ranking.")
    if "worst_names" in preview:
        columns = ["query", "identity", "taken for", "first true match at rank"]
        yield build_table("worst", "worst-queries", "The worst queries", columns, "")
        note = "The count is of queries of one identity whose top result is the other. The two may be one identity."
        columns = ["one", "the other", "times"]
        yield build_table("confused", "confused", "Identities most often confused", columns, note, first_column=1)
    else:
        yield Note("Every query has a true match at rank 1.")
    coverage = _describe_audit_coverage(preview)
    if "suspect_names" in preview:
        columns = ["image", "labelled", "looks like", "cosine to its label", "cosine to the other"]
        note = (
            "Each image is similar to another identity, and dissimilar to its labelled identity. These are the model's "
            f"predictions, so inspect an image before changing its label. {coverage}"
        )
        yield build_table("suspect", "label-errors", "Likely label errors", columns, note)
    elif preview["labels_checked"]:
        yield Note(f"No label error is suspected. {coverage}")
    else:
        yield Note("This model is too inaccurate to detect label errors.")
    if "duplicate_names" in preview:
        note = "Most images of the first identity are as similar to the second as true matches are."
        columns, title = ["one", "the other", "cosine"], "Possible duplicate identities"
        yield build_table("duplicate", "label-errors-duplicates", title, columns, note, first_column=1)


def _describe_audit_coverage(preview: Preview) -> str:
    """Return sentences on how many of the evaluated images had their labels checked."""
    checked_count = int(preview["labels_checked"])
    text = f"{checked_count:,} scored images were checked."
    if "scored_count" not in preview:
        text += " This trial stored at most 8 suspected errors."
    elif checked_count < preview["scored_count"]:
        text = f"{checked_count:,} of {int(preview['scored_count']):,} scored images were checked."
    return f"{text} `reidsearch data audit` checks every image of a data set."

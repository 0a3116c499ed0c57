"""Pictures for `match` and `data audit`: each row is an image, followed by its nearest gallery images."""

from pathlib import Path

from reidsearch.config.schema import Config
from reidsearch.inference.audit import Duplicate, Suspect
from reidsearch.inference.gallery import Gallery, Match
from reidsearch.inference.image_grid import GREEN, GREY, RED, Cell, draw_grid, draw_pages
from reidsearch.utils.console import get_logger

logger = get_logger(__name__)

_MAX_MATCH_ROWS, _MAX_CANDIDATES = 50, 10


def draw_matches(gallery: Gallery, matches: list[Match], file: Path) -> None:
    """Draw the first `_MAX_MATCH_ROWS` of `matches`, with each candidate's nearest image in `gallery`, to `file`."""
    drawn_matches, rows = matches[:_MAX_MATCH_ROWS], []
    queries = gallery.embed_queries([match["image"] for match in drawn_matches])
    for index, match in enumerate(drawn_matches):
        name = match["identity"]
        cells = [Cell(match["image"], [name or "unknown", Path(match["image"]).name], GREEN if name else RED)]
        for candidate in match["candidates"][:_MAX_CANDIDATES]:
            path = gallery.find_nearest_image(queries[index : index + 1], candidate["identity"])
            colour = GREEN if candidate["identity"] == name else GREY
            cells.append(Cell(path, [candidate["identity"], f"{candidate['similarity']:.3f}"], colour))
        rows.append(cells)
    draw_grid(rows, gallery.model.config, file)
    if len(drawn_matches) < len(matches):
        logger.info(f"The picture shows the first {len(drawn_matches)} of the {len(matches):,} images.")


def draw_audit(suspects: list[Suspect], duplicates: list[Duplicate], config: Config, directory: Path) -> list[str]:
    """Draw all `suspects` and `duplicates` on numbered pages in `directory`, and return the pages' paths.

    The pages of a previous audit are deleted. `config` gives the images' aspect ratio and contrast rule.
    """
    suspect_rows = [
        [
            Cell(suspect["image"], [f"{rank}. {Path(suspect['image']).name}", f"labelled {suspect['identity']}"], RED),
            Cell(suspect["nearest_image"], [suspect["identity"], f"{suspect['similarity']:.3f}"]),
            Cell(suspect["other_image"], [suspect["other_identity"], f"{suspect['other_similarity']:.3f}"], GREEN),
        ]
        for rank, suspect in enumerate(suspects, 1)
    ]
    duplicate_rows = [
        [
            Cell(duplicate["images"][0], [f"{rank}. {duplicate['identities'][0]}"]),
            Cell(duplicate["images"][1], [duplicate["identities"][1], f"{duplicate['similarity']:.3f}"]),
        ]
        for rank, duplicate in enumerate(duplicates, 1)
    ]
    return draw_pages({"suspect-labels": suspect_rows, "duplicate-identities": duplicate_rows}, config, directory)

"""Writing the report: one self-contained HTML page, with each table and figure as files beside it."""

import json
import re
import tempfile
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import jinja2
from threadpoolctl import threadpool_limits

from reidsearch.reporting.assets import Asset, choose_stem, render_asset, render_thumbnail
from reidsearch.reporting.elements import Chapter, CodeBlock, Note, PageElement, Plot
from reidsearch.reporting.figure_style import apply_style
from reidsearch.reporting.sections import build_chapter
from reidsearch.reporting.study_comparison import NamedStudy, build_comparison
from reidsearch.reporting.tables import Table, format_cell, shorten_paths
from reidsearch.study.directory import StudyDirectory
from reidsearch.study.sharing import PublicStudy
from reidsearch.utils.files import write_text
from reidsearch.utils.forking import run_in_forks

PAGE_FILE = "index.html"
_PRIVATE_FILE_PATTERN = re.compile(
    r"([a-z0-9-]+-)?(retrieval|patches|worst-queries|confused|label-errors)(-[a-z0-9-]+)?\.\w+"
)
"""The names of the files that show or name the data set's images."""


class Report:
    """The chapters, tables and figures on the studies in `directories`, rendered in memory.

    Without `include_people`, the elements that show or name the data set's images are omitted.
    """

    def __init__(self, directories: list[StudyDirectory], include_people: bool) -> None:
        self.directories = list({directory.path: directory for directory in directories}.values())
        """Without duplicates."""
        studies = _load_studies(self.directories)
        self._is_private = any(data.real_people for study in studies for data in study.metadata.data)
        # The matrices are small, so more threads would only contend with a running search.
        with threadpool_limits(1), apply_style(), warnings.catch_warnings(action="ignore"):
            chapters = _build_chapters(self.directories, studies)
            self._chapters = chapters if include_people else list(map(_remove_photos, chapters))
            self._assets = _render_assets(self._chapters)
        self.files = {
            f"{asset.stem}.{extension}": content
            for asset in self._assets.values()
            for extension, content in asset.contents.items()
        }
        """The contents of the table and figure files, by path relative to the page."""

    def render_page(self, *, link_files: bool) -> str:
        """Return the page's HTML. With `link_files`, each table and figure has download links to its `files`."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "template"),
            autoescape=True,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=lambda value: shorten_paths(value) if type(value) is str else value,
        )
        environment.filters |= {
            "format_cell": format_cell,
            "get_asset": lambda element: self._assets[id(element)],
            "render_thumbnail": render_thumbnail,
            "shorten_paths": shorten_paths,
        }
        for element_type in (Table, Plot, CodeBlock):
            environment.tests[element_type.__name__] = lambda element, cls=element_type: isinstance(element, cls)
        has_photos = any(_has_photos(element) for chapter in self._chapters for element in chapter.elements)
        template = environment.get_template("page.html")
        return template.render(
            chapters=self._chapters, has_private_photos=has_photos and self._is_private, link_files=link_files
        )

    def render_standalone_page(self, anonymize: bool) -> str:
        """Return the page without download links, for use where its `files` are absent.

        With `anonymize`, it is rendered from anonymized copies of the studies, so it shows nothing that `share` omits.
        """
        if not anonymize:
            return self.render_page(link_files=False)
        with tempfile.TemporaryDirectory() as staging_directory:
            copies = []
            for index, directory in enumerate(self.directories):
                copies.append(StudyDirectory(Path(staging_directory, str(index), directory.path.name)))
                PublicStudy(directory).write_files(copies[-1])
            return Report(copies, include_people=False).render_page(link_files=False)


def write_report(directories: list[StudyDirectory], output_directory: Path, include_people: bool) -> Report:
    """Write `PAGE_FILE` with its tables and figures into `output_directory`, replacing an earlier report.

    `directories` and `include_people` are as in `Report`, which is returned.
    """
    report = Report(directories, include_people)
    _replace_files(output_directory, report.files | {PAGE_FILE: report.render_page(link_files=True).encode()})
    return report


def _load_studies(directories: list[StudyDirectory]) -> list[NamedStudy]:
    all_metadata = [directory.load_metadata() for directory in directories]
    names = _choose_unique_names([metadata.name for metadata in all_metadata], directories)
    return [
        NamedStudy(name, metadata, directory.load_trials(), directory.load_trials("final"))
        for name, metadata, directory in zip(names, all_metadata, directories, strict=True)
    ]


def _build_chapters(directories: list[StudyDirectory], studies: list[NamedStudy]) -> list[Chapter]:
    """Return a chapter for each study. Several studies are preceded by a chapter that compares them."""
    chapters = [
        build_chapter(study.name, directory, study.metadata, study.trials)
        for directory, study in zip(directories, studies, strict=True)
    ]
    return [build_comparison(studies), *chapters] if len(chapters) > 1 else chapters


def _render_assets(chapters: list[Chapter]) -> dict[int, Asset]:
    """Return each rendered table and plot of `chapters`, by the `id` of its element."""
    tasks: dict[str, partial[Asset]] = {}
    for index, chapter in enumerate(chapters):
        for element in chapter.elements:
            if isinstance(element, Table | Plot):
                stem = choose_stem(element, chapter.name if index else "", tasks)
                tasks[stem] = partial(render_asset, element, stem, f"trial-{index}")
    ordered_tasks = list(tasks.values())[::-1]  # the slowest figures, such as t-SNE, end a chapter
    return {id(task.args[0]): asset for task, asset in zip(ordered_tasks, run_in_forks(ordered_tasks), strict=True)}


def _choose_unique_names(study_names: list[str], directories: list[StudyDirectory]) -> list[str]:
    """Return the studies' names if they are unique, or else their directory names, numbered if necessary."""
    directory_names = [directory.path.name for directory in directories]
    for names in (study_names, directory_names):
        if len(set(names)) == len(names):
            return names
    return [f"{name} ({number})" for number, name in enumerate(directory_names, 1)]


def _has_photos(element: PageElement) -> bool:
    return bool(element.thumbnails) if isinstance(element, Table) else isinstance(element, Plot) and element.has_photos


def _remove_photos(chapter: Chapter) -> Chapter:
    """Return `chapter` without the elements that show photos, and without the sections that this leaves only notes."""
    sections = {}
    for title, elements in chapter.sections.items():
        remaining = [element for element in elements if not _has_photos(element)]
        if len(remaining) == len(elements) or not all(isinstance(element, Note) for element in remaining):
            sections[title] = remaining
    return replace(chapter, sections=sections)


def _replace_files(output_directory: Path, files: dict[str, bytes]) -> None:
    """Write `files`, after deleting only the files of an earlier report, including its photos."""
    manifest = output_directory / ".written.json"
    with suppress(FileNotFoundError, ValueError):
        for name in json.loads(manifest.read_bytes()):
            if re.fullmatch(r"(tables|figures)/[\w.-]+", name):
                (output_directory / name).unlink(missing_ok=True)
    for file in (*output_directory.glob("figures/*"), *output_directory.glob("tables/*")):
        if _PRIVATE_FILE_PATTERN.fullmatch(file.name):  # a copy of a report may lack the manifest
            file.unlink()
    write_text(manifest, json.dumps(list(files)))
    for name, content in files.items():
        (output_directory / name).parent.mkdir(exist_ok=True)
        (output_directory / name).write_bytes(content)

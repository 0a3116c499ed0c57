"""The command line. Commands defer their imports, so that `--help` and config errors need no heavy library."""

import gc
import logging
import shlex
import sys
from collections.abc import Callable
from typing import Annotated

from cyclopts import App, CycloptsError, CycloptsPanel, Group, Parameter, validators

from reidsearch.cli import audit, cache, catalogue, data, grouping, matching, models, publishing, results, studies
from reidsearch.cli.process import configure_process
from reidsearch.errors import UserError
from reidsearch.utils.console import escape_control_characters, get_logger

logger = get_logger(__name__)

_COMMANDS: dict[str, Callable[..., None]] = {
    "auto": studies.run_auto,
    "search": studies.run_search,
    "sweep": studies.run_sweep,
    "confirm": studies.run_confirmation,
    "status": results.show_status,
    "ui": publishing.serve_mlflow_ui,
    "report": publishing.write_report,
    "share": publishing.share_study,
    "export": publishing.export_config,
    "train": models.train_model,
    "match": matching.match_images,
    "group": grouping.group_images,
    "calibrate": matching.calibrate_model,
    "embed": models.embed_images,
    "evaluate": models.evaluate_embeddings,
    "onnx": models.export_onnx,
    "list": catalogue.list_files,
    "copy": catalogue.copy_file,
    "keys": catalogue.list_keys,
    "schema": catalogue.print_schema,
    "cache": cache.manage_cache,
}
"""In the order in which `--help` lists them."""
_DATA_COMMANDS: dict[str, Callable[..., None]] = {
    "check": data.check_data,
    "audit": audit.audit_data,
    "crop": data.crop_data,
}
_LOGGING_OPTIONS = Group("Logging", sort_key=1, validator=validators.mutually_exclusive)


def _format_usage_error(error: CycloptsError) -> object:
    """Return the panel for a usage error. Its message repeats arguments, such as file names, so it is escaped."""
    return CycloptsPanel(escape_control_characters(str(error), keep="\n"))


app = App(
    name="reidsearch",
    help="Tune and train re-identification models: in one step with auto, or with search, confirm, report and train.",
    default_parameter=Parameter(negative=(), show_default=False),
    error_formatter=_format_usage_error,
    help_format="plaintext",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
app.meta.suppress_keyboard_interrupt = False  # The meta app does not inherit this setting.
for index, (name, command) in enumerate(_COMMANDS.items()):
    app.command(command, name=name, sort_key=index)
_data_app = app.command(App(name="data", help="Check a data set, audit its labels, or crop one from tracks."))
for name, command in _DATA_COMMANDS.items():
    _data_app.command(command, name=name)


@app.meta.default
def _run_command(
    *arguments: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    verbose: Annotated[bool, Parameter(group=_LOGGING_OPTIONS, help="Also log debug messages and tracebacks.")] = False,
    quiet: Annotated[bool, Parameter(group=_LOGGING_OPTIONS, help="Log only warnings and errors.")] = False,
) -> None:
    logging.getLogger("reidsearch").setLevel(logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO)
    app(arguments)


def main() -> None:
    """Run the command in `sys.argv`. Exit with status 1 after a user or I/O error, and 130 after an interrupt."""
    configure_process()
    try:
        app.meta()
    except BrokenPipeError:
        sys.exit(1)
    except (UserError, OSError) as error:
        logger.debug("The command failed.", exc_info=True)
        logger.error(f"Error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        command_line = shlex.join(["reidsearch", *sys.argv[1:]])
        logger.warning(f"Interrupted. Finished work is saved. To resume:\n  {command_line}")
        sys.exit(130)
    finally:
        gc.freeze()  # Otherwise the collection of torch's and Ray's modules delays the exit by seconds.

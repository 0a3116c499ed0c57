"""An MLflow server for one study, which runs in this process and listens on the loopback interface only."""

import os
import socket
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from reidsearch.errors import UserError
from reidsearch.tracking.local_store import open_local_store

_HOST = "127.0.0.1"
_SHUTDOWN_TIMEOUT_SECONDS = 2


@contextmanager
def serve_ui(study_path: Path, port: int) -> Iterator[tuple[str, threading.Thread]]:
    """Serve the local store of the study directory `study_path` on `port` within the context, once per process.

    Yields the server's URL and thread. Raises `UserError` if `port` cannot be bound.
    """
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise UserError(
            f"Cannot use port {port}: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from None
    config = uvicorn.Config(
        _create_app(study_path), log_level="error", timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://{_HOST}:{port}", thread
    finally:
        server.should_exit = True
        thread.join(2 * _SHUTDOWN_TIMEOUT_SECONDS)


def _create_app(study_path: Path) -> "uvicorn._types.ASGIApplication":
    """Return MLflow's ASGI application for the store in `study_path`, with restore_view.js added to its page."""
    from mlflow.server import app as flask_app
    from mlflow.server import constants

    with warnings.catch_warnings(action="ignore"):  # MLflow uses a deprecated module of Starlette
        from mlflow.server.fastapi_app import create_fastapi_app

    os.environ |= {
        constants.BACKEND_STORE_URI_ENV_VAR: (store_uri := open_local_store(study_path)),
        constants.REGISTRY_STORE_URI_ENV_VAR: store_uri,
        constants.ARTIFACT_ROOT_ENV_VAR: (study_path / "mlartifacts").as_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    script = Path(__file__).with_name("restore_view.js").read_text(encoding="utf-8")
    page = Path(flask_app.static_folder, "index.html").read_text(encoding="utf-8")
    flask_app.view_functions["serve"] = lambda: page.replace("</head>", f"<script>{script}</script></head>")
    return create_fastapi_app(flask_app)

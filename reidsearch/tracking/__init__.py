"""Logging of studies to MLflow, which holds only a copy of them. No other package imports MLflow."""

import os
from pathlib import Path

REPORT_PATH = Path("report", "index.html")
"""The report, relative to the study directory. Its file name is also that of the parent run's artifact."""

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
# A stopped server would otherwise block one call for minutes. `AsyncLogger` retries instead.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

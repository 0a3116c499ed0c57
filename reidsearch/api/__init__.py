"""The Python API. The command line is a thin layer over it.

Invalid arguments, configs and data raise `UserError`. A `set` argument is a dict of config overrides by flat key, such
as `{"train.lr": 3e-4}`. torch, Ray and MLflow are imported only after the config has been validated.
"""

from reidsearch.api.data import cache, check_data, crop_data
from reidsearch.api.grouping import group
from reidsearch.api.matching import audit_data, calibrate, enrol, match
from reidsearch.api.models import embed, evaluate, load_model, train
from reidsearch.api.results import export, load_study, open_study, report, share
from reidsearch.api.studies import auto, confirm, search, sweep
from reidsearch.api.trackers import export_onnx, tracker_config
from reidsearch.config.launch import Launch
from reidsearch.config.schema import Rerank
from reidsearch.errors import UserError

__all__ = [
    "Launch",
    "Rerank",
    "UserError",
    "audit_data",
    "auto",
    "cache",
    "calibrate",
    "check_data",
    "confirm",
    "crop_data",
    "embed",
    "enrol",
    "evaluate",
    "export",
    "export_onnx",
    "group",
    "load_model",
    "load_study",
    "match",
    "open_study",
    "report",
    "search",
    "share",
    "sweep",
    "tracker_config",
    "train",
]

"""Avoiding a slow import that only a process with an optimiser needs."""

import importlib
import sys
from types import ModuleType
from typing import Any

import torch

_DYNAMO_UTILS = "torch._dynamo.utils"


def import_timm_without_dynamo() -> None:
    """Import timm, but not `torch._dynamo`, which takes almost as long to import as torch.

    timm imports torchvision, which imports `is_compile_supported` from `_DYNAMO_UTILS` and calls it only in
    `roi_align`. It gets a proxy of that module, which imports the real one on first use. Both libraries also
    decorate functions with `torch.compiler.disable`, for which they get torch's lazy equivalent.
    """
    if _DYNAMO_UTILS in sys.modules:
        return

    def remove_proxy() -> None:
        if sys.modules.get(_DYNAMO_UTILS) is proxy:
            del sys.modules[_DYNAMO_UTILS]

    def import_attribute(name: str) -> Any:
        if name.startswith("__"):  # the import system and `inspect` look these up in every module
            raise AttributeError(name)
        remove_proxy()
        return getattr(importlib.import_module(_DYNAMO_UTILS), name)

    proxy = sys.modules[_DYNAMO_UTILS] = ModuleType(_DYNAMO_UTILS)
    vars(proxy).update(
        __getattr__=import_attribute,
        is_compile_supported=lambda *arguments: import_attribute("is_compile_supported")(*arguments),
    )
    disable_compiler = torch.compiler.disable
    vars(torch.compiler)["disable"] = torch._disable_dynamo
    try:
        importlib.import_module("timm")
    finally:
        vars(torch.compiler)["disable"] = disable_compiler
        remove_proxy()

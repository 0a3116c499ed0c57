import subprocess
import sys

SCRIPT = """
import sys
from reidsearch.inference.deferred_imports import import_timm_without_dynamo
import_timm_without_dynamo()
import reidsearch.automl.command
import reidsearch.inference.gallery
import reidsearch.search.search_command
assert not [name for name in sys.modules if name.startswith("torch._dynamo")]

import torch
from timm.layers import disable_compiler
assert sys.modules["torchvision.ops.roi_align"].is_compile_supported("cpu")
assert torch.compiler.disable is not torch._disable_dynamo
assert torch.compile(disable_compiler(lambda value: value + 1), backend="eager")(torch.ones(1)) == 2
"""


def test_matching_and_drivers_import_no_dynamo_and_compilation_still_works():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

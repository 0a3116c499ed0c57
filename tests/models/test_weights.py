import argparse

import numpy as np
import pytest
import timm
import torch
from torch import nn

from reidsearch.errors import UserError
from reidsearch.models.backbone import Backbone
from tests.helpers import make_tiny_config


def load_backbone_body(file, content, recipe="ratio-cpu"):
    if content is not None:
        torch.save(content, file)
    return Backbone(make_tiny_config("unused", recipe, model__weights=str(file)), file).body


def add_prefix(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


@pytest.fixture(scope="module")
def state():
    return timm.create_model("test_resnet", num_classes=7).state_dict()


@pytest.mark.parametrize(
    "make_checkpoint",
    [
        lambda state: state,
        lambda state: {"model_state_dict": state, "best": np.float64(0.5), "cmc": np.ones(3, np.float32)},
        lambda state: {"net": add_prefix("module.base.", state), "args": argparse.Namespace(lr=1)},
        lambda state: add_prefix("backbone.", state) | {"classifier.weight": torch.ones(3, 4)},
        lambda state: {"model": state, "ema": {key: tensor * 0 for key, tensor in state.items()}},
        lambda state: [state, 12],
    ],
)
def test_wrapped_checkpoint_is_loaded(tmp_path, state, make_checkpoint):
    loaded = load_backbone_body(tmp_path / "weights.pth", make_checkpoint(state)).state_dict()
    assert all(torch.equal(tensor, state[key]) for key, tensor in loaded.items())


@pytest.mark.parametrize(
    ("make_checkpoint", "message"),
    [
        (lambda state: timm.create_model("test_resnet", layers=(1, 2, 1, 1)).state_dict(), r"lacks, such as layer2\.1"),
        (lambda state: dict(list(state.items())[1:]), "lacks 1 of"),
        (lambda state: state | {"bn1.weight": torch.ones(3)}, r"bn1\.weight: \[3\] instead of"),
        (lambda state: state | {"bn1.weight": state["bn1.weight"] * np.nan}, "NaN"),
        (lambda state: {"first": state, "second": state}, "first. and second"),
        (lambda state: list(state.values()), "holds a list"),
        (lambda state: nn.Linear(2, 2), r"Python objects.*Linear.*state_dict"),
    ],
)
def test_invalid_checkpoint_is_rejected(tmp_path, state, make_checkpoint, message):
    with pytest.raises(UserError, match=message):
        load_backbone_body(tmp_path / "weights.pth", make_checkpoint(state))


@pytest.mark.filterwarnings("ignore")
def test_torchscript_file_is_rejected_with_the_conversion(tmp_path):
    torch.jit.script(nn.Linear(2, 2)).save(file := tmp_path / "weights.pt")
    with pytest.raises(UserError, match=r"TorchScript.*torch\.jit\.load"):
        load_backbone_body(file, None)


def test_truncated_file_is_rejected(tmp_path, state):
    torch.save(state, file := tmp_path / "weights.pt")
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(UserError, match="truncated"):
        load_backbone_body(file, None)


def test_vit_checkpoint_loads_at_another_input_size(tmp_path):
    state = timm.create_model("test_vit").state_dict()
    loaded = load_backbone_body(tmp_path / "weights.pth", add_prefix("base.", state), "tvtr-cpu")
    assert any(torch.equal(tensor, state["blocks.0.attn.qkv.weight"]) for tensor in loaded.state_dict().values())


def test_deeper_vit_checkpoint_is_rejected(tmp_path):
    with pytest.raises(UserError, match="layers that the backbone lacks"):
        load_backbone_body(tmp_path / "weights.pth", timm.create_model("test_vit", depth=8).state_dict(), "tvtr-cpu")

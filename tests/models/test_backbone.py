"""Each backbone family trains or is rejected before any trial, and loads the checkpoints of other code bases."""

import re

import pytest
import timm
import torch

from reidsearch.errors import UserError
from reidsearch.models.network import build_network
from reidsearch.training.workload import WorkloadFactory
from tests.helpers import create_trainer, make_tiny_config

FAMILIES = [
    "resnet18",
    "mobilenetv3_small_050",
    "efficientnet_b0",
    "convnext_atto",
    "swin_tiny_patch4_window7_224",
    "vit_small_patch14_dinov2",
    "eva02_tiny_patch14_224",
    "resnet18_ibn_a",
    "osnet_x0_25",
]
CROPPED = {"input__size": [84, 56], "input__crop": [56, 56], "train__identities": 2, "train__imprint": False}


@pytest.mark.parametrize("name", FAMILIES)
def test_backbone_trains_with_a_crop_or_after_the_suggested_remedy(people, name):
    config = make_tiny_config(people, "ratio", model__backbone=name, **CROPPED)
    if "patch14" in name:
        with pytest.raises(UserError, match=r"input\.crop.*Set it to null"):
            WorkloadFactory().check_network(config)
        config = make_tiny_config(people, "ratio", model__backbone=name, **CROPPED | {"input__crop": None})
    WorkloadFactory().check_network(config)
    (trainer := create_trainer(config)).train(1)
    assert next(trainer.network.backbone.parameters()).grad.isfinite().all()


def test_ineffective_last_stride_logs_a_warning(people, capsys):
    build_network(
        make_tiny_config(people, model__backbone="swin_s3_tiny_224", model__last_stride=1, input__size=[64, 32]), None
    )
    assert "model.last_stride has no effect on swin" in capsys.readouterr().err


def test_backbone_that_fails_only_in_training_is_rejected(people, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "def make():\n"
        "    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.Sigmoid(), nn.Hardswish(inplace=True))\n"
    )
    with pytest.raises(UserError, match="cannot be built or trained"):
        WorkloadFactory().check_network(make_tiny_config(people, model__backbone=f"{tmp_path}/net.py:make"))


def load_backbone(people, tmp_path, name, state, **overrides):
    torch.save(state, file := tmp_path / "weights.pth")
    overrides = {"input__size": [256, 128]} | overrides
    return build_network(
        make_tiny_config(people, model__backbone=name, model__weights=str(file), **overrides), file
    ).backbone


@pytest.mark.parametrize(
    ("name", "parameter_count", "key"),
    [
        ("osnet_x1_0", 1_905_828, "conv2.0.conv2d.3.conv2.weight"),
        ("osnet_ibn_x1_0", 1_906_852, "conv2.1.IN.weight"),
        ("resnet50_ibn_a", 23_508_032, "layer3.5.bn1.IN.weight"),
        ("resnet50_ibn_b", 23_509_568, "layer2.3.IN.bias"),
    ],
)
def test_reid_backbone_has_its_published_parameter_count_and_names(people, tmp_path, name, parameter_count, key):
    body = timm.create_model(name, num_classes=0)
    assert sum(parameter.numel() for parameter in body.parameters()) == parameter_count
    state = {f"module.{tensor_name}": torch.rand(tensor.shape) for tensor_name, tensor in body.state_dict().items()}
    state |= {"module.fc.0.weight": torch.zeros(3, 3), "module.classifier.weight": torch.zeros(3, 3)}
    loaded_state = load_backbone(people, tmp_path, name, {"state_dict": state}, input__size=[64, 32]).body.state_dict()
    assert torch.equal(loaded_state[key], state[f"module.{key}"])


@pytest.mark.parametrize(("stride", "patch_count"), [(None, 16 * 8), (12, 21 * 10)])
def test_transreid_vit_loads_its_position_embedding_and_trained_norm(people, tmp_path, stride, patch_count):
    state = timm.create_model("test_vit").state_dict()
    state["pos_embed"] = torch.randn(1, 1 + patch_count, state["pos_embed"].shape[2])
    checkpoint = {f"base.{key}": tensor for key, tensor in state.items()} | {"base.sie_embed": torch.zeros(6, 1, 64)}
    checkpoint["b1.1.weight"] = torch.rand_like(state["norm.weight"])
    vit = load_backbone(people, tmp_path, "test_vit", checkpoint, model__patch_stride=stride).body
    assert torch.equal(vit.pos_embed, state["pos_embed"])
    assert torch.equal(vit.norm.weight, checkpoint["b1.1.weight"])


def test_self_supervised_checkpoint_loads_the_teacher(people, tmp_path):
    teacher, student = (timm.create_model("test_vit").state_dict() for _ in range(2))
    checkpoint = {
        "student": {f"module.backbone.{key}": tensor for key, tensor in student.items()},
        "teacher": {f"backbone.{key}": tensor for key, tensor in teacher.items()},
    }
    assert torch.equal(load_backbone(people, tmp_path, "test_vit", checkpoint).body.cls_token, teacher["cls_token"])


def test_swin_in_openmmlab_layout_gives_the_same_features(people, tmp_path):
    original, checkpoint = timm.create_model("swin_tiny_solider", num_classes=0).eval(), {}
    for key, tensor in original.state_dict().items():
        if "downsample" in key:  # its order is that of nn.Unfold: channel, row, column
            channels = tensor.shape[-1] // 4
            tensor = tensor[..., [(2 * x + y) * channels + c for c in range(channels) for y in (0, 1) for x in (0, 1)]]
            key = re.sub(r"\d", lambda stage: str(int(stage[0]) - 1), key)
        key_replacements = {
            "layers.": "stages.",
            "attn.": "attn.w_msa.",
            "mlp.fc1": "ffn.layers.0.0",
            "mlp.fc2": "ffn.layers.1",
        }
        for timm_name, openmmlab_name in (key_replacements | {"embed.proj": "embed.projection"}).items():
            key = key.replace(timm_name, openmmlab_name)
        checkpoint["backbone." + re.sub(r"^norm", "norm3", key)] = tensor
    body = load_backbone(people, tmp_path, "swin_tiny_solider", checkpoint, input__size=[64, 32]).body
    images = torch.randn(1, 3, 64, 32)
    torch.testing.assert_close(body.eval().forward_features(images), original.forward_features(images))

"""Checkpoints of other code bases give the same features as in those code bases."""

import pytest
import safetensors.torch
import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import resample_abs_pos_embed
from torch import nn

from reidsearch.config.keys import get_effective_values, to_document
from reidsearch.config.recipes import load_config
from reidsearch.errors import UserError
from reidsearch.inference.model import Model
from reidsearch.models.backbone import Backbone
from reidsearch.models.network import build_network
from reidsearch.models.weights import load_network
from reidsearch.training.model_directory import save_model
from tests.helpers import make_tiny_config, write_yaml

DEIT = "deit_tiny_patch16_224"
PORTRAIT, LANDSCAPE = [256, 128], [128, 256]
IMAGES = torch.randint(256, (2, 64, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def make_config(directory, state, backbone, size=(64, 32), recipe="ratio-cpu", **model_settings):
    torch.save(state, file := directory / "weights.pth")
    overrides = {f"model__{name}": value for name, value in model_settings.items()}
    return make_tiny_config(
        "unused", recipe, model__backbone=backbone, model__weights=str(file), input__size=size, **overrides
    ), file


def load_backbone(*args, **kwargs):
    return Backbone(*make_config(*args, **kwargs)).eval()


def to_fastreid_layout(body):
    return {f"backbone.{key}": tensor for key, tensor in body.state_dict().items()} | {"heads.weight": torch.ones(2, 2)}


def to_transreid_layout(body):
    return {f"base.{key}": tensor for key, tensor in body.state_dict().items()} | {"bottleneck.weight": torch.ones(2)}


def assert_same_features(backbone, body, mean=IMAGENET_DEFAULT_MEAN, std=IMAGENET_DEFAULT_STD):
    with torch.no_grad():
        expected = body.eval().forward_features(((IMAGES / 255 - torch.tensor(mean)) / torch.tensor(std)).movedim(3, 1))
        expected = expected.flatten(2).mT if expected.ndim == 4 else expected
        torch.testing.assert_close(backbone(IMAGES), expected, atol=1e-4, rtol=1e-4)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("size", [PORTRAIT, LANDSCAPE, [128, 384], [64, 256]])
def test_vit_loaded_at_its_saved_size_keeps_its_position_embedding(tmp_path, size):
    state = timm.create_model("test_vit", img_size=size).state_dict()
    assert torch.equal(load_backbone(tmp_path, state, "test_vit", size).body.pos_embed, state["pos_embed"])


@pytest.mark.parametrize(
    ("size", "setting", "source_grid"),
    [([128, 64], "auto", (16, 8)), ([64, 128], [8, 16], (8, 16)), (LANDSCAPE, [16, 8], (16, 8))],
)
def test_position_embedding_is_resampled_from_its_grid(tmp_path, size, setting, source_grid):
    state = timm.create_model("test_vit", img_size=PORTRAIT).state_dict()
    expected = resample_abs_pos_embed(state["pos_embed"], [side // 16 for side in size], source_grid)
    assert torch.equal(load_backbone(tmp_path, state, "test_vit", size, weights_grid=setting).body.pos_embed, expected)


@pytest.mark.parametrize(
    ("saved_size", "size", "setting", "candidate"),
    [
        (LANDSCAPE, [64, 128], "auto", r"\[16, 8\] or \[8, 16\]"),
        ([96, 48], [128, 64], "auto", r"\[6, 3\]"),
        ([160, 160], [320, 80], "auto", r"\[10, 10\]"),
        (PORTRAIT, PORTRAIT, [4, 4], r"\[16, 8\]"),
    ],
)
def test_undetermined_grid_is_rejected_with_the_key_to_set(tmp_path, saved_size, size, setting, candidate):
    state = timm.create_model("test_vit", img_size=saved_size).state_dict()
    with pytest.raises(UserError, match=f"Set model.weights_grid.*{candidate}"):
        load_backbone(tmp_path, state, "test_vit", size, weights_grid=setting)


@pytest.mark.parametrize("to_layout", [to_transreid_layout, to_fastreid_layout])
def test_reid_deit_is_normalised_by_one_half(tmp_path, to_layout):
    body = timm.create_model(DEIT, img_size=(64, 32))
    assert_same_features(load_backbone(tmp_path, to_layout(body), DEIT), body, [0.5] * 3, [0.5] * 3)


def test_deit_in_timm_layout_keeps_imagenet_normalisation(tmp_path):
    body = timm.create_model(DEIT, img_size=(64, 32))
    assert_same_features(load_backbone(tmp_path, body.state_dict(), DEIT), body)


def test_transreid_deit_for_vehicles_is_rejected_with_the_key_to_set(tmp_path):
    with pytest.raises(UserError, match=r"Set model\.weights_source"):
        load_backbone(tmp_path, to_transreid_layout(timm.create_model(DEIT, img_size=256)), DEIT, [256, 256])


@pytest.mark.parametrize("name", ["resnet18", "resnet18_ibn_a"])
def test_fastreid_resnet_has_an_unpadded_max_pool(tmp_path, name):
    body = timm.create_model(name)
    body.maxpool = nn.MaxPool2d(3, 2, ceil_mode=True)
    assert_same_features(load_backbone(tmp_path, to_fastreid_layout(body), name), body)


def test_fastreid_resnest_is_dilated_at_last_stride_1(tmp_path):
    body = timm.create_model("resnest26d", zero_init_last=False)
    body.layer4[1].conv2.conv.dilation = body.layer4[1].conv2.conv.padding = (2, 2)
    body.layer4[0].avd_last, body.layer4[0].downsample[0] = nn.AvgPool2d(3, 1, 1), nn.Identity()
    assert_same_features(load_backbone(tmp_path, to_fastreid_layout(body), "resnest26d", last_stride=1), body)


def test_normalisation_stored_in_the_checkpoint_is_used(tmp_path):
    body = timm.create_model("mobilenetv3_small_050")
    stored = {"pixel_mean": torch.full((1, 3, 1, 1), 51.0), "pixel_std": torch.full((1, 3, 1, 1), 102.0)}
    backbone = load_backbone(tmp_path, to_fastreid_layout(body) | stored, "mobilenetv3_small_050")
    assert_same_features(backbone, body, [0.2] * 3, [0.4] * 3)


def test_resnet_in_a_shared_layout_is_rejected_with_the_key_to_set(tmp_path):
    with pytest.raises(UserError, match=r"Set model\.weights_source"):
        load_backbone(tmp_path, to_transreid_layout(timm.create_model("resnet18")), "resnet18")


@pytest.mark.parametrize(
    ("source", "activation", "max_pool"),
    [
        ("transreid", nn.Identity(), nn.MaxPool2d(2)),
        ("transreid_ssl", nn.ReLU(), nn.MaxPool2d(2)),
        ("strong_baseline", nn.Identity(), nn.MaxPool2d(3, 2, 1)),
        ("timm", nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
    ],
)
def test_weights_source_selects_the_stem(tmp_path, source, activation, max_pool):
    body = timm.create_model("resnet18")
    body.act1, body.maxpool = activation, max_pool
    assert_same_features(load_backbone(tmp_path, to_transreid_layout(body), "resnet18", weights_source=source), body)


def test_saved_model_keeps_its_stem_without_the_original_file(tmp_path):
    config, file = make_config(tmp_path, to_fastreid_layout(timm.create_model("resnet18")), "resnet18")
    network = build_network(config, file).eval()
    save_model(tmp_path / "model", network.state_dict(), config)
    file.unlink()
    with torch.no_grad():
        expected = network.merge_views([network(IMAGES).embedding], "embedding")
        torch.testing.assert_close(Model(tmp_path / "model", "cpu").embedder(IMAGES)[0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["resnet18", "resnest26d"])
def test_variant_is_restored_into_a_duplicated_last_stage(tmp_path, name):
    state = to_fastreid_layout(timm.create_model(name, zero_init_last=False))
    config, file = make_config(tmp_path, state, name, recipe="pose-cpu", branches="last_stage", last_stride=1)
    original, restored = build_network(config, file).eval(), build_network(config, None).eval()
    restored.load_state_dict(original.state_dict())
    assert torch.equal(restored(IMAGES).embedding, original(IMAGES).embedding)


def test_fine_tuning_keeps_the_stem(tmp_path):
    config, file = make_config(tmp_path, to_fastreid_layout(timm.create_model("resnet18")), "resnet18")
    original, fine_tuned = build_network(config, file).eval(), build_network(config, None).eval()
    load_network(fine_tuned, safetensors.torch.load(safetensors.torch.save(original.state_dict())))
    assert torch.equal(fine_tuned(IMAGES).embedding, original(IMAGES).embedding)


def test_format_2_config_keeps_imagenet_normalisation_and_portrait_grid(tmp_path):
    state = to_transreid_layout(timm.create_model(DEIT, img_size=PORTRAIT))
    config, file = make_config(tmp_path, state, DEIT, LANDSCAPE)
    values = {key: value for key, value in get_effective_values(config).items() if not key.startswith("model.weights_")}
    backbone = Backbone(load_config(write_yaml(tmp_path / "old.yaml", **to_document(values) | {"format": 2})), file)
    assert (backbone.mean.flatten() / 255).tolist() == pytest.approx(IMAGENET_DEFAULT_MEAN)
    assert torch.equal(backbone.body.pos_embed, resample_abs_pos_embed(state["base.pos_embed"], (8, 16), (16, 8)))

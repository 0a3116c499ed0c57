import functools

import pytest
import safetensors.torch
import timm
import torch

from reidsearch.config.recipes import load_config
from reidsearch.errors import UserError
from reidsearch.methods.tvtr.token_selection import TokenSelection, compute_class_attention
from reidsearch.models.conv_bn_fusion import fuse_conv_bn
from reidsearch.models.network import build_network
from tests.helpers import create_trainer, make_tiny_config

IMAGES = torch.randint(256, (3, 64, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def build_tiny_network(**overrides):
    return build_network(make_tiny_config("", input__size=[64, 32], **overrides), None).eval()


@pytest.mark.parametrize("recipe", ["ratio", "bot", "jlsn", "pose", "tvtr"])
def test_full_size_recipe_updates_the_backbone_in_one_step(recipe, people):
    small_batch = {"model.pretrained": False, "train.identities": 2, "train.images": 2, "runtime.threads": 1}
    trainer = create_trainer(load_config(recipe, small_batch, people))
    before = next(trainer.network.backbone.parameters()).clone()
    trainer.train(1)
    assert trainer.pop_loss_means()["loss.total"] > 0
    assert not torch.equal(before, next(trainer.network.backbone.parameters()))


@pytest.mark.parametrize("name", ["resnet18", "test_resnet", "mobilenetv3_small_100", "test_efficientnet"])
def test_last_stride_1_doubles_each_side_of_the_feature_map(name):
    assert [
        build_tiny_network(model__backbone=name, model__last_stride=stride).backbone(IMAGES).shape[1]
        for stride in (2, 1)
    ] == [2, 8]


@pytest.mark.parametrize(
    "name", ["resnet18", "mobilenetv3_small_100", "test_convnext", "test_byobnet", "test_vit", "test_mambaout"]
)
def test_conv_bn_fusion_preserves_the_embedding(name):
    original = build_tiny_network(model__backbone=name).train()
    original(IMAGES)
    fused = fuse_conv_bn(original.eval(), IMAGES[:1])
    torch.testing.assert_close(fused(IMAGES).embedding, original(IMAGES).embedding, atol=1e-3, rtol=1e-3)


def test_conv_bn_fusion_removes_every_bn_of_a_resnet():
    fused = fuse_conv_bn(build_tiny_network(model__backbone="resnet18"), IMAGES[:1])
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in fused.modules())


def test_gem_with_power_1_equals_average_pooling():
    plain, gem = (build_tiny_network(model__pooling=kind, model__gem_power=1)(IMAGES).pooled for kind in ("avg", "gem"))
    torch.testing.assert_close(plain, gem, atol=1e-5, rtol=1e-4)


def test_class_attention_equals_row_0_of_the_full_product():
    torch.manual_seed(0)
    layers = [tuple(2 * torch.randn(2, 2, 3, 9, 4)) for _ in range(4)]
    maps = [(query @ key.transpose(2, 3) / 2).softmax(-1) for query, key in layers]
    torch.testing.assert_close(
        compute_class_attention(layers), functools.reduce(lambda product, attention: attention @ product, maps)[:, :, 0]
    )


def test_selecting_every_patch_matches_timm():
    vit = timm.create_model("vit_tiny_patch16_224", img_size=(64, 32), num_heads=1, depth=3).eval()
    images = IMAGES.permute(0, 3, 1, 2) / 255
    actual, expected = TokenSelection(vit, 8)(images), vit.forward_features(images)
    torch.testing.assert_close((actual[:, 0], actual.mean(1)), (expected[:, 0], expected.mean(1)), atol=1e-4, rtol=1e-4)


def test_tvtr_has_the_expected_grid_token_count_and_dimension():
    tvtr = build_tiny_network(recipe="tvtr", model__tokens=3)
    vit = tvtr.backbone.body.vit
    assert (vit.patch_embed.grid_size, tvtr.dim) == ((5, 2), 2 * vit.embed_dim)
    assert tvtr.backbone(IMAGES).shape[1] == 1 + 3 * vit.blocks[0].attn.num_heads


def test_selecting_more_tokens_than_patches_is_rejected():
    with pytest.raises(UserError, match="an image has 10 patches"):
        build_tiny_network(recipe="tvtr", model__tokens=11)


@pytest.mark.parametrize("branches", ["last_stage", "backbone"])
def test_pose_extractors_start_equal_and_diverge_in_training(branches, people):
    trainer = create_trainer(make_tiny_config(people, "pose-cpu", model__branches=branches))
    before = trainer.network.eval()(IMAGES)
    assert torch.allclose(before.pooled, before.extras["cross_pooled"])
    trainer.train(3)
    after = trainer.network.eval()(IMAGES)
    assert not torch.allclose(after.pooled, after.extras["cross_pooled"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model__tokens": 4}, "needs a plain ViT"),
        ({"model__pooling": "joined"}, "needs a backbone with a class token"),
        ({"model__backbone": "vit_tiny_patch16_224", "input__crop": [48, 32]}, "cannot run at input.crop"),
    ],
)
def test_setting_that_the_backbone_does_not_support_is_rejected(overrides, message):
    with pytest.raises(UserError, match=message):
        build_tiny_network(**overrides)


def test_vit_is_detected_by_class_rather_than_name():
    network = build_tiny_network(model__backbone="flexivit_small", model__pooling="joined", model__tokens=2)
    assert network(IMAGES).pooled.shape == (3, 768)


@pytest.mark.parametrize("suffix", ["safetensors", "pth"])
def test_local_weights_load_only_into_the_matching_backbone(people, tmp_path, suffix):
    state, file = timm.create_model("test_resnet").state_dict(), tmp_path / f"weights.{suffix}"
    (safetensors.torch.save_file if suffix == "safetensors" else torch.save)(state, file)
    loaded_state = create_trainer(make_tiny_config(people, model__weights=str(file))).network.backbone.body.state_dict()
    assert torch.equal(loaded_state["layer1.0.conv1.weight"], state["layer1.0.conv1.weight"])
    with pytest.raises(UserError, match=r"does not fit|lacks"):
        create_trainer(make_tiny_config(people, model__weights=str(file), model__backbone="resnet18"))


def test_weights_file_with_code_is_rejected(people, tmp_path):
    torch.save({"hook": functools.partial(print)}, tmp_path / "weights.pth")
    with pytest.raises(UserError, match="not a plain file of tensors"):
        create_trainer(make_tiny_config(people, model__weights=str(tmp_path / "weights.pth")))

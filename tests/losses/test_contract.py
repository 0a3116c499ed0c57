"""Tests that apply to every built-in loss."""

from typing import get_args

import pytest
import torch
from pytorch_metric_learning import distances, losses, miners, reducers

from reidsearch.config.components import list_builtin_components
from reidsearch.config.keys import build_config
from reidsearch.losses.base import LossInputs
from reidsearch.losses.weighted_sum import WeightedLossSum
from tests.losses import references

DIM, CLASSES = 6, 5
TERMS = {declaration.name: declaration for declaration in list_builtin_components() if declaration.kind == "loss"}


def make_inputs(seed=0):
    generator = torch.Generator().manual_seed(seed)
    features, embedding, cross = torch.randn(3, 12, DIM, generator=generator)
    weights = torch.randn(CLASSES, DIM, generator=generator)
    labels = torch.tensor([3, 0, 4]).repeat_interleave(4)
    embedding[0] = -weights[3] + 0.1 * embedding[0]  # nearly opposite its class, so that θ + m passes π
    pose = torch.tensor([0, 1, 2, -1] * 3).roll(seed)
    return LossInputs(
        features,
        embedding,
        weights,
        labels,
        torch.tensor([0, 0, 1, 1] * 3),
        pose,
        {"cross_features": cross, "pose_logits": torch.randn(12, 3, generator=generator)},
    )


def map_tensors(transform, inputs):
    return LossInputs(*map(transform, inputs[:-2]), {name: transform(tensor) for name, tensor in inputs.extras.items()})


def build_objective(name, **settings):
    identity_term = "normsoftmax+" * (TERMS[name].role in ("miner", "needs_identity"))
    values = {"loss.terms": identity_term + name, "model.head": "fc"} | {
        f"loss.{name}.{key}": value for key, value in settings.items()
    }
    config = build_config(values)
    torch.manual_seed(0)
    return WeightedLossSum(config.losses, DIM, CLASSES), config.losses[name].settings


def compute_loss_and_gradients(loss, inputs):
    inputs = map_tensors(lambda tensor: tensor.clone().requires_grad_(tensor.is_floating_point()), inputs)
    total, _ = loss(inputs)
    total.backward()
    tensors = *inputs[:-2], *inputs.extras.values()
    return torch.cat([total.detach()[None], *(tensor.grad.flatten() for tensor in tensors if tensor.grad is not None)])


def iter_non_default_settings(name):
    for key, field in TERMS[name].settings.model_fields.items():
        if choices := get_args(field.annotation):
            yield from ((name, key, choice) for choice in choices if choice != field.default)
        else:
            yield name, key, not field.default if field.annotation is bool else field.default * 0.6 or 0.2


NON_DEFAULT_SETTINGS = [setting for name in TERMS for setting in iter_non_default_settings(name)]
WIDE_MARGINS = [(name, "margin", 1.0) for name, term in TERMS.items() if "margin" in term.settings.model_fields]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("name", "key", "value"), NON_DEFAULT_SETTINGS + WIDE_MARGINS)
def test_loss_equals_its_reference_loop(name, key, value, seed):
    loss, settings = build_objective(name, **{key: value})
    inputs = make_inputs(seed)
    batch, weight = map_tensors(torch.Tensor.tolist, inputs), settings.pop("weight", 1)
    identity_losses = references.normsoftmax(batch, 0, 14)
    if hasattr(term := loss.eval().terms[-1], "classifier"):
        settings["classify"] = lambda vector: term.classifier(DIM * torch.tensor([vector]))[0].tolist()
    expected = (
        torch.tensor(getattr(references, name)(identity_losses if name == "ohem" else batch, **settings)).mean()
        * weight
    )
    expected += torch.tensor(identity_losses).mean() * (TERMS[name].role == "needs_identity")
    assert loss(inputs)[0].item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize(("name", "key", "value"), NON_DEFAULT_SETTINGS)
def test_every_setting_changes_the_loss_or_its_gradients(name, key, value):
    default_result, changed_result = (
        compute_loss_and_gradients(build_objective(name, **settings)[0], make_inputs())
        for settings in ({}, {key: value})
    )
    assert not torch.allclose(default_result, changed_result)


def test_class_mask_equals_a_classifier_without_the_masked_classes():
    loss, inputs = build_objective("normsoftmax", smoothing=0.2)[0], make_inputs()
    classes = torch.tensor([0, 2, 3, 4])
    masked = inputs._replace(class_mask=torch.isin(torch.arange(CLASSES), classes).expand(12, -1))
    reduced = inputs._replace(
        class_weights=inputs.class_weights[classes], labels=torch.searchsorted(classes, inputs.labels)
    )
    torch.testing.assert_close(loss(masked)[0], loss(reduced)[0])
    assert not torch.isclose(loss(masked)[0], loss(inputs)[0])


def iter_degenerate_inputs():
    inputs = make_inputs()
    class_weights, duplicates = inputs.class_weights[inputs.labels], inputs.embedding[:1].expand(12, -1)
    for vectors in (class_weights, -class_weights, duplicates, torch.zeros(12, DIM), 1e3 * inputs.features):
        yield inputs._replace(features=vectors, embedding=vectors, extras=inputs.extras | {"cross_features": vectors})
    yield inputs._replace(class_weights=inputs.class_weights[:1].expand(CLASSES, -1))
    yield inputs._replace(modality=torch.zeros(12).long(), pose=torch.full((12,), -1))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", TERMS)
def test_loss_and_gradients_are_finite_on_degenerate_inputs(name, autocast):
    extremes = [{}, {"epsilon": 0, "gamma": 128, "margin": 1, "scale": 64}, {"margin": 0, "gamma": 0.5, "keep": 0.01}]
    for extreme in extremes:
        loss, _ = build_objective(
            name, **{key: value for key, value in extreme.items() if key in TERMS[name].settings.model_fields}
        )
        for inputs in iter_degenerate_inputs():
            with torch.autocast("cpu", enabled=autocast):
                assert compute_loss_and_gradients(loss, inputs).isfinite().all()


@pytest.mark.parametrize(
    ("name", "settings", "create_reference"),
    [
        ("normsoftmax", {"scale": 10}, lambda: losses.NormalizedSoftmaxLoss(CLASSES, DIM, temperature=0.1)),
        ("lmcl", {"margin": 0.3}, lambda: losses.CosFaceLoss(CLASSES, DIM, margin=0.3, scale=14)),
        ("arcface", {"margin": 1}, lambda: losses.ArcFaceLoss(CLASSES, DIM, margin=57.29578, scale=14)),
        ("local_circle", {}, lambda: losses.CircleLoss(m=0.25, gamma=20, reducer=reducers.MeanReducer())),
    ],
)
def test_loss_equals_pytorch_metric_learning(name, settings, create_reference):
    inputs, reference = make_inputs()._replace(modality=torch.zeros(12).long()), create_reference()
    if hasattr(reference, "W"):
        reference.W.data = inputs.class_weights.T
    vectors = inputs.embedding.clone().requires_grad_()
    values = (
        build_objective(name, **settings)[0](inputs._replace(embedding=vectors))[0],
        reference(vectors, inputs.labels),
    )
    torch.testing.assert_close(*values)
    torch.testing.assert_close(*(torch.autograd.grad(value, vectors)[0] for value in values), atol=1e-4, rtol=1e-3)


def test_triplet_equals_pytorch_metric_learning():
    inputs, distance = make_inputs(), distances.LpDistance(normalize_embeddings=False)
    reference = losses.TripletMarginLoss(0.3, distance=distance, reducer=reducers.MeanReducer())
    mined = miners.BatchHardMiner(distance=distance)(inputs.features, inputs.labels)
    torch.testing.assert_close(
        build_objective("triplet")[0](inputs)[0], reference(inputs.features, inputs.labels, mined)
    )


def test_global_circle_has_the_analytic_value_when_all_cosines_are_zero():
    inputs = make_inputs()._replace(embedding=torch.eye(DIM)[[0] * 12], class_weights=torch.eye(DIM)[[1] * 395])
    assert build_objective("circle")[0](inputs)[0].item() == pytest.approx(20.98, abs=0.005)

"""Rules across config keys: which keys take effect, and which combinations are invalid."""

from collections.abc import Iterator

from reidsearch.config.components import list_builtin_components
from reidsearch.config.schema import Config


def find_unused_keys(config: Config) -> dict[str, str]:
    """Return the keys that have no effect in `config`, each with the condition under which it would."""
    model, train = config.model, config.train
    has_refit = config.data.individuals == "known" or config.data.hold_out_validation
    has_relative_warmup = train.schedule not in ("onecycle", "averaged")
    conditions = [
        ("model.pretrained", model.is_timm_backbone and not model.weights, "a timm backbone and no model.weights"),
        ("model.drop_path model.frozen_blocks model.patch_dropout", model.is_timm_backbone, "a timm backbone"),
        ("model.weights_source", model.is_timm_backbone and model.weights, "a timm backbone and model.weights"),
        ("model.weights_grid", model.is_timm_backbone and model.weights, "a timm backbone and model.weights"),
        ("train.layer_decay", model.is_timm_backbone, "a timm backbone"),
        ("model.last_stride", model.is_timm_backbone, "a timm backbone"),
        ("model.width", "fc" in model.head, "an FC layer in model.head"),
        ("data.poses", "pose" in config.needs_labels, "a loss in loss.terms that uses pose labels"),
        ("data.calibration", config.data.individuals == "unseen", "data.individuals: unseen"),
        ("data.labels", config.data.labels, "a value"),
        ("data.seen_by", config.data.seen_by, "a value"),
        ("train.imprint", config.has_class_weights, "an identity loss or a plugin in loss.terms"),
        ("train.imprint_images", config.has_class_weights and train.imprint, "train.imprint: true"),
        ("train.imprint train.imprint_images", config.data.labels in (None, "identities"), "data.labels: identities"),
        ("train.refit_steps", has_refit, "data.individuals: known, or data.hold_out_validation: true"),
        ("runtime.refit_threads", has_refit and config.runtime.refit_threads, "a refit"),
        ("runtime.parallel_phase", has_refit and config.runtime.parallel_phase == "refit", "a refit"),
        ("model.weights_member", model.weights and model.weights_member is not None, "an ensemble in model.weights"),
        ("ensemble.members", config.ensemble.members, "a value"),
        ("train.warmup_steps", train.schedule == "averaged", "train.schedule: averaged"),
        ("train.momentum", train.optimizer == "sgd", "train.optimizer: sgd"),
        ("train.milestones train.decay", train.schedule == "step", "train.schedule: step"),
        ("train.warmup train.warmup_from", has_relative_warmup, "a train.schedule other than onecycle and averaged"),
        ("runtime.threads_of_trial", config.runtime.threads_of_trial, "a value"),
        ("rerank.k1 rerank.k2 rerank.lambda", config.rerank.enabled, "rerank.enabled: true"),
    ]
    unused_keys = {key: requirement for keys, is_met, requirement in conditions if not is_met for key in keys.split()}
    for declaration in list_builtin_components():
        if declaration.find_unused_keys:
            unused_keys |= declaration.find_unused_keys(config)
    return unused_keys


def find_conflicts(config: Config) -> Iterator[str]:
    """Yield an error message for each invalid combination of settings in `config`."""
    yield from _find_loss_conflicts(config)
    input_config = config.input
    if input_config.crop and any(
        crop > size + 2 * input_config.pad for crop, size in zip(input_config.crop, input_config.size, strict=True)
    ):
        yield (
            f"input.crop {list(input_config.crop)} exceeds input.size {list(input_config.size)}. "
            "Reduce it, or set it to null."
        )
    if config.train.balance_modalities and config.train.images % 2:
        yield f"train.balance_modalities needs an even train.images, got {config.train.images}."


def _find_loss_conflicts(config: Config) -> Iterator[str]:
    identity_losses = [name for name, loss in config.losses.items() if loss.role == "identity"]
    if len(identity_losses) > 1:
        yield f"loss.terms: {' and '.join(identity_losses)} would share one classifier. Keep one of them."
    for name, loss in config.losses.items():
        if loss.role in ("miner", "needs_identity") and not identity_losses:
            yield f"loss.terms: {name} needs an identity loss too, as in normsoftmax+{name}."
        if loss.role == "needs_pairs" and config.train.images < 2:
            yield f"loss.terms: {name} needs train.images of at least 2 to form pairs, got {config.train.images}."

"""The typed schema of a training config."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt

from reidsearch.config.declaration import Component
from reidsearch.config.plugins import is_plugin
from reidsearch.config.section import Section, create_field
from reidsearch.migrations.formats import FORMAT

Size = tuple[Annotated[int, Field(ge=8, le=2048)], Annotated[int, Field(ge=8, le=2048)]]
Protocol = Literal["cross-camera", "all", "sysu"]
LabelKind = Literal["identities", "tracks", "none"]
WeightsSource = Literal["auto", "timm", "fastreid", "transreid", "transreid_ssl", "strong_baseline"]


def _split_terms(value: Any) -> Any:
    return [name.strip() for name in value.split("+")] if isinstance(value, str) else value


class DataConfig(Section):
    """The `data` keys: the data set and its splits."""

    path: str | None = create_field(None, "Data directory or manifest; the synthetic demo data if unset")
    labels: LabelKind | None = create_field(
        None, "Labels for training: identities, tracks (valid within one camera) or none; what the data has if unset"
    )
    variant: str | None = create_field(None, "Evaluation protocol of a benchmark, such as indoor-multi")
    fold: int = create_field(1, "Number of the RegDB split, from 1 to 10", ge=1, le=10)
    poses: str | None = create_field(None, "Table of pose labels, with the columns image and pose")
    validation: float = create_field(0.2, "Fraction of the training identities held out to score trials", gt=0, lt=1)
    calibration: float = create_field(
        0.05, "Fraction of the training identities held out to calibrate the threshold", ge=0, lt=1
    )
    hold_out_validation: bool = create_field(
        False, "Leave the validation split to the refit, and calibrate the threshold on it unless data.calibration is 0"
    )
    individuals: Literal["unseen", "known"] = create_field(
        "unseen", "Identities to score: unseen ones (open set), or the training identities in new images (closed set)"
    )
    seen_by: str | None = create_field(
        None, "Model directory whose training data is excluded from scoring; set by model.weights"
    )
    seed: int = create_field(0, "Random seed of the data splits", ge=0)
    split_version: Literal[1, 2] = create_field(
        2, "Version of the split and query rules; configs of formats 1 and 2 use 1, which reproduces their runs"
    )
    contrast: Literal["stretch", "bit_depth"] = create_field(
        "stretch", "Conversion of images of more than 8 bits: scale by the image's value range, or by its bit depth"
    )


class InputConfig(Section):
    """The `input` keys: image size and geometric augmentation."""

    size: Size = create_field((256, 128), "Height and width that images are resized to and evaluated at, in pixels")
    crop: Size | None = create_field(None, "Height and width of the random training crop; input.size if unset")
    pad: int = create_field(0, "Black padding added before the random crop, in pixels", ge=0, le=512)
    flip: float = create_field(0.5, "Probability of a horizontal flip", ge=0, le=1)


class ModelConfig(Section):
    """The `model` keys: backbone, pooling and head."""

    backbone: str = create_field("resnet50.tv_in1k", "A timm model name, toy, or a plugin as file.py:function")
    pretrained: bool = create_field(True, "Initialise the backbone with its pretrained weights")
    weights: str | None = create_field(None, "Model directory to fine-tune, or a file of backbone weights")
    weights_member: int | None = create_field(
        None, "Index of the network to load if model.weights is an ensemble; set by model.weights", ge=0
    )
    weights_source: WeightsSource = create_field(
        "auto", "The code base that saved model.weights, whose input normalisation and ResNet stem are then used"
    )
    weights_grid: tuple[PositiveInt, PositiveInt] | Literal["auto", "portrait"] = create_field(
        "auto", "Rows and columns of the position embeddings in model.weights; portrait assumes a standard person crop"
    )
    last_stride: Literal[1, 2] = create_field(2, "Stride of a CNN's last downsampling")
    patch_stride: PositiveInt | None = create_field(
        None, "Stride of a ViT's patches; below the patch size, they overlap"
    )
    patch_dropout: float = create_field(0.0, "Fraction of a ViT's patches dropped in training", ge=0, lt=1)
    frozen_blocks: int = create_field(
        0, "Number of leading backbone blocks that are frozen, together with the stem", ge=0
    )
    drop_path: float = create_field(0.0, "Stochastic depth rate", ge=0, lt=1)
    pooling: str = create_field("avg", "Pooling of the backbone's feature map or tokens into one vector")
    head: Literal["bn", "fc", "fc_bn", "bn_fc_bn"] = create_field("bn", "Layers between pooling and the embedding")
    width: PositiveInt = create_field(512, "Output dimension of the head's FC layer", le=2**15)
    dropout: float = create_field(0.0, "Dropout rate on the pooled features", ge=0, lt=1)
    whitening: float = create_field(
        0.0, "Strength of the within-identity whitening of embeddings that is fitted after training", ge=0, lt=1
    )

    @property
    def is_timm_backbone(self) -> bool:
        """Whether timm builds the backbone."""
        return self.backbone != "toy" and not is_plugin(self.backbone)


class TrainConfig(Section):
    """The `train` keys: batches, optimiser and learning rate schedule."""

    steps: int = create_field(6900, "Number of optimiser steps", ge=0, le=10**9)
    identities: int | None = create_field(
        16, "Identities per batch; 16 if null, and at most the number of training identities", "P", ge=2
    )
    images: PositiveInt = create_field(4, "Images per identity in a batch", "K", le=1024)
    sampling: Literal["identities", "images"] = create_field(
        "identities", "Sample identities uniformly, or in proportion to their image counts"
    )
    balance_modalities: bool = create_field(False, "Sample equal numbers of visible and infrared images per identity")
    imprint: bool = create_field(True, "Initialise each class weight with its identity's mean embedding, not randomly")
    imprint_images: PositiveInt = create_field(8, "Maximum number of images per identity that train.imprint averages")
    optimizer: Literal["adam", "adamw", "sgd"] = create_field("adam", "Optimiser")
    lr: float = create_field(1e-3, "Peak learning rate", gt=0)
    backbone_lr: float = create_field(1.0, "Learning rate of the backbone, as a multiple of train.lr", ge=0)
    layer_decay: float = create_field(
        1.0, "Layer-wise learning rate decay: the factor per backbone block, from the output", gt=0, le=1
    )
    momentum: float = create_field(0.9, "SGD momentum", gt=0, lt=1)
    weight_decay: float = create_field(0.0, "Weight decay", ge=0)
    schedule: Literal["step", "cosine", "linear", "constant", "onecycle", "averaged"] = create_field(
        "cosine", "Learning rate schedule; averaged is constant, and the model is the average of the recent weights"
    )
    warmup_steps: PositiveInt = create_field(30, "Number of steps with linear warm-up, in the averaged schedule")
    warmup: float = create_field(0.1, "Fraction of the steps with linear learning rate warm-up", ge=0, lt=1)
    warmup_from: float = create_field(0.01, "Initial learning rate, as a fraction of the peak", ge=0, le=1)
    milestones: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = create_field(
        (0.6, 0.867), "Fractions of the steps at which the learning rate decays"
    )
    decay: float = create_field(0.1, "Learning rate factor at each milestone", gt=0, le=1)
    refit_steps: int | None = create_field(
        None, "Extra steps on all images but a supplied test split; a quarter of train.steps if null", ge=0, le=10**9
    )
    seed: int = create_field(0, "Random seed of the initial weights, batches and augmentation", ge=0, lt=2**31)


class EvaluationConfig(Section):
    """The `test` keys, which apply to every evaluation."""

    mirror: bool = create_field(False, "Average the embeddings of each image and its horizontal flip")
    ap: Literal["plain", "trapezoid"] = create_field("plain", "Integration rule of average precision")


class Rerank(Section):
    """The `rerank` keys: k-reciprocal re-ranking."""

    enabled: bool = create_field(False, "Apply k-reciprocal re-ranking")
    k1: PositiveInt = create_field(20, "Size of the reciprocal neighbourhood", "k1", le=500)
    k2: PositiveInt = create_field(6, "Neighbours averaged in query expansion", "k2", le=500)
    weight: float = create_field(0.3, "Weight of the original distance", "λ", ge=0, le=1, alias="lambda")


class RuntimeConfig(Section):
    """The `runtime` keys: precision, compilation, threads and workers."""

    precision: Literal["auto", "native", "fp32", "bf16", "fp16"] = create_field(
        "auto", "Precision of the backbone; auto uses 16 bits on a GPU, and native also on a CPU that supports bf16"
    )
    compile: bool | None = create_field(None, "Use torch.compile; if unset, only where it is expected to save time")
    winograd: bool = create_field(
        True, "Use Winograd's algorithm for wide 3×3 convolutions on a CPU in fp32; it changes only the rounding"
    )
    threads: PositiveInt | None = create_field(
        None, "Number of CPU threads; all cores if unset. CPU results are reproducible at the same count", le=1024
    )
    refit_threads: PositiveInt | None = create_field(
        None, "Number of CPU threads in the refit; runtime.threads if unset", le=1024
    )
    threads_of_trial: PositiveInt | None = create_field(
        None, "Thread count of the exported trial, used to reproduce it if runtime.threads is unset", le=1024
    )
    workers: PositiveInt = create_field(
        1, "Number of processes that divide each batch, each on its own cores or GPU; --workers sets it", le=1024
    )
    parallel_phase: Literal["all", "refit"] = create_field(
        "all", "The steps that runtime.workers divide: all, or only those of the refit, as in a model of auto"
    )


class EnsembleConfig(Section):
    """The `ensemble` keys."""

    members: list[dict[str, Any]] = create_field(
        [], "Further networks whose embeddings are concatenated: for each, the flat keys that differ, and its weight"
    )


class Sections(Section):
    """The sections whose keys do not depend on the selected components."""

    data: DataConfig = DataConfig()
    input: InputConfig = InputConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    test: EvaluationConfig = EvaluationConfig()
    rerank: Rerank = Rerank()
    runtime: RuntimeConfig = RuntimeConfig()
    ensemble: EnsembleConfig = EnsembleConfig()


class LossSelection(Section):
    """The `loss.terms` key."""

    terms: Annotated[list[str], BeforeValidator(_split_terms)] = create_field(
        ["softmax"], "Enabled loss terms, joined by +", min_length=1
    )


class Config(Sections):
    """A complete training config. Create one with `reidsearch.config.keys.build_config`, which checks for conflicts."""

    format: int = FORMAT
    losses: dict[str, Component]
    pooling: Component
    augmentations: list[Component]
    """Every declared augmentation. One whose `chance` is 0 has no other setting."""
    network: Component | None = None
    """A method's network, which replaces the standard one."""
    adapters: dict[str, Component] = Field(default_factory=dict)
    """Methods' changes to the backbone. Every config has all of them, and their default settings change nothing."""
    labeller: Component
    """The method that assigns training labels if the data has only tracks, or no labels."""
    plugins: dict[str, str] = Field(default_factory=dict)

    def with_trial_threads(self) -> Self:
        """Return a copy whose `runtime.threads`, if unset, is that of the trial that the config was exported from."""
        return self.with_runtime(threads=self.runtime.threads or self.runtime.threads_of_trial)

    def with_runtime(self, **values: Any) -> Self:
        """Return a copy with `values` in its `runtime` section."""
        return self.model_copy(update={"runtime": self.runtime.model_copy(update=values)})

    @property
    def has_class_weights(self) -> bool:
        """Whether a loss may read the classifier's weights. A plugin may, whatever its role."""
        return any(loss.role == "identity" or name in self.plugins for name, loss in self.losses.items())

    @property
    def components(self) -> list[Component]:
        """The losses, pooling, augmentations, network and adapters, and the labeller if `data.labels` selects it."""
        optional = filter(None, [self.network, self.labeller if self.data.labels in ("tracks", "none") else None])
        return [*self.losses.values(), self.pooling, *self.augmentations, *optional, *self.adapters.values()]

    @property
    def needs_labels(self) -> dict[str, str]:
        """The labels besides the identity that training requires, each with a component that requires it."""
        return {label: component.name for component in self.components for label in component.needs_labels}

    def with_implementations(self, replace: Callable[[str], str]) -> Self:
        """Return a copy with `replace` applied to the backbone's name and to each reference except the adapters'."""

        def replace_implementation(component: Component) -> Component:
            return component.model_copy(update={"implementation": replace(component.implementation)})

        updates = {
            "model": self.model.model_copy(update={"backbone": replace(self.model.backbone)}),
            "losses": {name: replace_implementation(loss) for name, loss in self.losses.items()},
            "pooling": replace_implementation(self.pooling),
            "augmentations": list(map(replace_implementation, self.augmentations)),
            "network": self.network and replace_implementation(self.network),
        }
        return self.model_copy(update=updates)

"""The training step that all recipes share. The caller owns the loop."""

import copy
import math
import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reidsearch.cache.entries import acquire_leases
from reidsearch.config.schema import Config
from reidsearch.data.augmentation import BatchAugmentation
from reidsearch.data.links import combine_codes
from reidsearch.data.loader import Batch, BatchLoader
from reidsearch.data.prepared_splits import ImageSubset, compute_index_within_group, count_batch_identities
from reidsearch.data.sampling import PKBatchSampler
from reidsearch.errors import DivergenceError
from reidsearch.losses.base import LossInputs
from reidsearch.losses.weighted_sum import WeightedLossSum
from reidsearch.models.backbone import Backbone
from reidsearch.models.conv_bn_fusion import fuse_conv_bn
from reidsearch.models.network import Network, build_network
from reidsearch.training import compilation, devices
from reidsearch.training.cuda_graph import StepGraph
from reidsearch.training.imprinting import get_max_logit, imprint_class_weights, sample_imprinting_batches
from reidsearch.training.relabelling import Labeller, compute_pseudo_labels
from reidsearch.training.schedule import get_learning_rate, get_planned_steps
from reidsearch.training.weight_average import WeightAverage
from reidsearch.training.workload import Workload
from reidsearch.utils.console import warn_once


class Learner(nn.Module):
    """The compilable part of a step: augmentation, network and loss. Its attribute names are checkpoint keys."""

    def __init__(
        self, augment: BatchAugmentation, network: Network, objective: WeightedLossSum, compute_dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.augment, self.network, self.objective = augment, network, objective
        self.compute_dtype = compute_dtype
        self.class_masks: Tensor | None = None
        """With pseudo-labels, the `class_mask` of each camera: [cameras, classes]."""

    def forward(self, batch: Batch, random_values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the total loss, a scalar, and the values to log, [len(objective.names)].

        `batch` has uint8 images. `random_values` are the augmentation's uniform samples, [values, batch, 1].
        """
        images = self.augment(batch.images, random_values)
        with devices.create_autocast(self.compute_dtype, images.device):
            _, features, embedding, extras = self.network(images)
        labels = batch.identity, batch.modality, batch.pose
        mask = None if self.class_masks is None else self.class_masks[batch.camera]
        return self.objective(LossInputs(features, embedding, self.objective.class_weights, *labels, extras, mask))


class Trainer:
    """The network, loss, optimiser and batch sampler of one run.

    Parameters
    ----------
    config
        The configuration to train.
    workload
        The prepared splits, initial weights and plugin sources.
    device
        The training device; by default a GPU if one is usable.
    run_count
        The number of similar runs that the process expects, which decides whether to compile.
    """

    def __init__(
        self, config: Config, workload: Workload, device: torch.device | None = None, run_count: int = 1
    ) -> None:
        self.config = workload.localize_config(config)
        self.device = device or devices.get_default_device()
        self.workload = workload
        self._cache_leases = acquire_leases(workload.entries)
        devices.configure_runtime(config.runtime, self.device)
        splits, train = workload.splits, config.train
        self.network = build_network(self.config, workload.weights_file)
        objective = WeightedLossSum(self.config.losses, self.network.dim, splits.class_count)
        augment = BatchAugmentation(self.config)
        self.learner = Learner(augment, self.network, objective, devices.get_compute_dtype(config.runtime, self.device))
        devices.move_to_device(self.learner, config.runtime, self.device)
        self.labeller: Labeller | None = None
        if splits.labels != "identities":
            self.labeller = config.labeller.create_instance(labels=splits.labels)
        self._pseudo_labels: tuple[int, Tensor] | None = None
        """The index of the labeller's current interval, and its class for each training image, or −1."""
        self.relabel_seconds = 0.0
        """The duration of the latest relabelling."""
        self._blocks = compilation.find_repeated_blocks(self.network)
        self.is_compiled = compilation.should_compile(config, self.device, run_count, bool(self._blocks))
        self.is_compiled &= bool(self._blocks) or not self.labeller  # each new class count would recompile the losses
        self.compute_loss = (
            compilation.compile_forward(Learner.forward) if self.is_compiled and not self._blocks else Learner.forward
        )
        if self.is_compiled:
            compilation.compile_blocks(self._blocks, self.device)
        self.optimizer = self._create_optimizer()
        self.scaler = torch.GradScaler(self.device.type, 2.0**12, enabled=self.learner.compute_dtype == torch.float16)
        self.graph = StepGraph() if self.device.type == "cuda" else None
        self._set_images(splits.train)
        self.batch_size = self.sampler.identities_per_batch * train.images
        self.average = WeightAverage(self.network) if train.schedule == "averaged" else None
        self.steps = self._loss_sums_start_step = 0
        self._is_continuation = False
        self._loss_sums = torch.zeros(len(objective.names), device=self.device)

    def train(self, step_count: int) -> None:
        """Run `step_count` more optimisation steps. Raise DivergenceError if a loss was not finite.

        That check, after the last step, and relabelling are the only synchronisations with the device.
        """
        if step_count and not self.steps and not self._is_continuation:
            self._imprint_class_weights()
        end_step = self.steps + step_count
        while self.steps < end_step:
            self._train_steps(min(end_step - self.steps, self._relabel_if_due() or step_count))

    def _relabel_if_due(self) -> int | None:
        """Assign the labeller's classes for the current interval. Return its remaining steps, or None without one."""
        if not self.labeller:
            return None
        interval_index, offset = divmod(self.steps, self.labeller.interval)
        if not self._pseudo_labels or self._pseudo_labels[0] != interval_index:
            start_time = time.monotonic()
            labels = compute_pseudo_labels(self.labeller, self.network, self.config, self.workload, self.steps)
            self._set_pseudo_labels(interval_index, *labels)
            self.relabel_seconds = time.monotonic() - start_time
        return self.labeller.interval - offset

    def _train_steps(self, step_count: int) -> None:
        self.learner.train()
        is_cuda = self.device.type == "cuda"
        generator = torch.cuda.default_generators[self._loss_sums.device.index] if is_cuda else torch.default_generator
        batch_rows = map(self.sampler.sample_batch, range(self.steps, self.steps + step_count))
        for batch in self.loader.iter_batches(batch_rows):
            # Randomness is a function of seed and step, so a checkpoint needs no generator state.
            generator.manual_seed((self.config.train.seed * 0x9E3779B1 + self.steps + 1) % 2**32)
            for group in self.optimizer.param_groups:
                group["lr"].fill_(group["lr_scale"] * get_learning_rate(self.config.train, self.steps))
            if self.graph:
                self.graph.run(self._run_step, batch)
            else:
                self._run_step(batch)
            if self.average:
                self.average.add_step(self.steps)
            self.steps += 1
        if not self._loss_sums.isfinite().all():
            raise DivergenceError(f"the loss was not finite by step {self.steps}")

    def inherit_state(self, source: "Trainer") -> None:
        """Take over the state of `source`, whose identities are the first of this trainer's, and imprint the others.

        The step count is taken over only in the averaged schedule. Any other schedule starts again.
        """
        state, initial_state = source.state_dict(), self.state_dict()
        state["learner"] = {
            name: _append_rows(tensor, initial_state["learner"][name]) for name, tensor in state["learner"].items()
        }
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        # With new Adam moments, the first steps lose more accuracy than a short refit can regain.
        state["optimizer"] = {
            index: {name: _append_rows(tensor, torch.zeros_like(parameters[index])) for name, tensor in moments.items()}
            for index, moments in state["optimizer"].items()
        }
        counters = state["counters"] if self.average else initial_state["counters"]
        self.load_state_dict(state | {"counters": counters, "is_continuation": True, "pseudo_labels": None})
        if (first_class := source.workload.splits.class_count) < self.workload.splits.class_count:
            self._imprint_class_weights(first_class)

    def pop_loss_means(self) -> dict[str, float]:
        """Return each logged value's mean over the steps since the last call, by name."""
        means = (self._loss_sums / max(1, self.steps - self._loss_sums_start_step)).tolist()
        self._loss_sums.zero_()
        self._loss_sums_start_step = self.steps
        return dict(zip(self.learner.objective.names, means, strict=True))

    def state_dict(self) -> dict[str, Any]:
        """Return the state that resumes the run bit for bit."""
        return {
            "learner": self.learner.state_dict(),
            "optimizer": self.optimizer.state_dict()["state"],
            "scaler": self.scaler.state_dict(),
            "is_continuation": self._is_continuation,
            "average": self.average and self.average.tensors,
            "counters": (self.steps, self._loss_sums_start_step, self._loss_sums),
            "pseudo_labels": self._pseudo_labels,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`, and discard any captured CUDA graph."""
        if pseudo_labels := state.get("pseudo_labels"):
            interval_index, labels = pseudo_labels
            self._set_pseudo_labels(interval_index, labels, state["learner"]["objective.class_weights"])
        self.learner.load_state_dict(state["learner"])
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]})
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        if self.average:
            self.average.load_tensors(state["average"])
        self._is_continuation = state.get("is_continuation", False)
        self.steps, self._loss_sums_start_step, loss_sums = state["counters"]
        self._loss_sums.copy_(loss_sums)
        self.graph = self.graph and StepGraph()

    def _set_images(self, images: ImageSubset) -> None:
        """Sample the following batches from `images`, whose `identity` is the class."""
        train, group_count = self.config.train, count_batch_identities(self.config, self.workload.splits)
        groups = images.identity
        if (part_count := math.ceil(group_count / (groups.max() + 1))) > 1:
            # With too few pseudo-classes to fill a batch, each is sampled as several groups, so its shape is constant.
            part_count = part_count if np.bincount(groups).min() >= part_count else group_count
            groups = combine_codes(groups, compute_index_within_group(groups) % part_count)
        modality = images.modality if train.balance_modalities else None
        self.sampler = PKBatchSampler(
            groups, group_count, train.images, train.seed, modality, train.sampling == "images"
        )
        self.images, self.loader = images, BatchLoader(images, self.device)

    def _set_pseudo_labels(self, interval_index: int, labels: Tensor, class_weights: Tensor) -> None:
        """Replace the classes by `labels`, [training images], and `class_weights`, [classes, dim]."""
        self._pseudo_labels = interval_index, labels
        images = replace(self.workload.splits.train, identity=labels.cpu().numpy())
        self._set_images(images.select_images(np.flatnonzero(images.identity >= 0)))
        assert self.labeller
        self.learner.class_masks = self.labeller.build_class_masks(self.images).to(self.device)
        # A new parameter, since autograd would keep the shape of the old one.
        objective, parameter = self.learner.objective, nn.Parameter(class_weights.to(self.device, copy=True))
        head_parameters = self.optimizer.param_groups[-1]["params"]
        head_parameters[:] = [parameter if old is objective.class_weights else old for old in head_parameters]
        self.optimizer.state.pop(objective.class_weights, None)
        if self.config.train.optimizer == "sgd":
            self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        objective.class_weights = parameter
        self.graph = self.graph and StepGraph()

    def _run_step(self, batch: Batch) -> None:
        random_values = torch.rand(self.learner.augment.random_value_count, self.batch_size, 1, device=self.device)
        try:
            loss_terms = self._compute_gradients(batch, random_values)
        except torch._dynamo.exc.TorchDynamoException as error:  # such as a missing C compiler
            if not self.is_compiled:
                raise
            warn_once(f"Training without torch.compile, which failed: {str(error).strip().splitlines()[0][:200]}")
            self.compute_loss, self.is_compiled = Learner.forward, False
            compilation.reset_compiled_blocks(self._blocks)
            loss_terms = self._compute_gradients(batch, random_values)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self._loss_sums += loss_terms

    def _compute_gradients(self, batch: Batch, random_values: Tensor) -> Tensor:
        """Run the forward and backward passes, and return the values to log."""
        self.optimizer.zero_grad()
        total_loss, loss_terms = self.compute_loss(self.learner, batch, random_values)
        self.scaler.scale(total_loss).backward()
        return loss_terms

    def _imprint_class_weights(self, first_class: int = 0) -> None:
        """With `train.imprint`, set each class weight from `first_class` on to its identity's mean embedding."""
        train, objective = self.config.train, self.learner.objective
        if self.labeller or not (train.imprint and self.config.has_class_weights):
            return
        step_count, identity = get_planned_steps(train), self.workload.splits.train.identity
        batch_rows = sample_imprinting_batches(identity, self.sampler, step_count, train.imprint_images, first_class)
        if len(batch_rows[0]) < 2:  # BatchNorm needs two images
            return
        if self.workload.weights:  # pretrained BatchNorm statistics give better means than batch statistics
            [example] = self.loader.iter_batches([batch_rows[0][:1]])
            network = fuse_conv_bn(self.network, example.images)
        else:
            network = copy.deepcopy(self.network).eval()
        max_logit = get_max_logit(objective.terms, step_count)
        with devices.create_autocast(self.learner.compute_dtype, self.device):
            imprint_class_weights(objective.class_weights, network, self.loader.iter_batches(batch_rows), max_logit)

    def _create_optimizer(self) -> torch.optim.Optimizer:
        """Return a fused optimiser whose learning rates are tensors, so that a CUDA graph can follow the schedule."""
        train = self.config.train
        backbone_parameters = dict.fromkeys(self.network.backbone.parameters())
        backbone_groups = [(list(backbone_parameters), train.backbone_lr)]
        if self.config.model.is_timm_backbone and train.layer_decay < 1:
            backbones = (module for module in self.network.modules() if isinstance(module, Backbone))
            backbone_groups = [
                (block_parameters, train.backbone_lr * train.layer_decay**depth)
                for backbone in backbones
                for depth, block_parameters in enumerate(reversed(backbone.group_parameters()))
            ]
        head_parameters = [parameter for parameter in self.learner.parameters() if parameter not in backbone_parameters]
        groups = [
            {"params": parameters, "lr_scale": lr_scale, "lr": torch.zeros((), device=self.device)}
            for parameters, lr_scale in (*backbone_groups, (head_parameters, 1.0))
        ]
        if train.optimizer != "sgd":
            adam_class = torch.optim.Adam if train.optimizer == "adam" else torch.optim.AdamW
            return adam_class(
                groups, weight_decay=train.weight_decay, fused=True, capturable=self.device.type == "cuda"
            )
        sgd = torch.optim.SGD(groups, momentum=train.momentum, weight_decay=train.weight_decay, fused=True)
        for parameter in self.learner.parameters():  # fused SGD leaves these unset if fp16 skips its first step
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd


def _append_rows(tensor: Tensor, larger: Tensor) -> Tensor:
    """Return `tensor` followed by the rows of `larger` that it lacks. A scalar is returned unchanged."""
    return torch.cat([tensor, larger[len(tensor) :]]) if tensor.ndim and len(tensor) < len(larger) else tensor

"""The conventional training loop: a DataLoader on all cores, per-image transforms, AMP and eager mode."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import transforms

from reidsearch.losses.base import LossInputs
from reidsearch.training.trainer import Trainer


class ImageFileDataset(torch.utils.data.Dataset):
    def __init__(self, paths: list[str], trainer: Trainer) -> None:
        size, pad = trainer.config.input.size, trainer.config.input.pad
        self.paths, self.labels = paths, trainer.loader.labels.T.cpu()
        self.transform = transforms.Compose(
            [
                transforms.Resize(size, transforms.InterpolationMode.BICUBIC),
                transforms.RandomHorizontalFlip(),
                transforms.RandomCrop(size, pad),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
                transforms.RandomErasing(),
            ]
        )

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        return self.transform(Image.open(self.paths[row]).convert("RGB")), self.labels[row]


def iter_training_steps(
    trainer: Trainer, paths: list[str], extract_features: Callable[[Tensor], Tensor], steps: int
) -> Iterator[None]:
    """Train the modules of `trainer`, yielding after each step. `extract_features` returns pooled features."""
    device, learner, train = trainer.device, trainer.learner, trainer.config.train
    is_cuda = device.type == "cuda"
    learner.to(memory_format=torch.contiguous_format).train()
    batches = [trainer.sampler.sample_batch(step).tolist() for step in range(steps)]
    workers = len(os.sched_getaffinity(0)) if is_cuda else 0
    loader = DataLoader(
        ImageFileDataset(paths, trainer), batch_sampler=batches, num_workers=workers, pin_memory=is_cuda
    )
    create_optimizer: Any = (
        torch.optim.Adam
        if train.optimizer == "adam"
        else lambda *args, **kwargs: torch.optim.SGD(*args, momentum=0.9, **kwargs)
    )
    optimizer = create_optimizer(learner.parameters(), lr=train.lr / 100, weight_decay=train.weight_decay)
    for images, labels in loader:
        _, identity, modality, pose = labels.to(device, non_blocking=True).T
        with torch.autocast(device.type, torch.bfloat16, enabled=is_cuda):
            features = extract_features(images.to(device, non_blocking=True)).float()
        weights = learner.objective.class_weights
        loss, _ = learner.objective(
            LossInputs(features, trainer.network.neck(features), weights, identity, modality, pose, {})
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield


def make_cnn_extractor(trainer: Trainer) -> Callable[[Tensor], Tensor]:
    return lambda images: trainer.network.backbone.body.forward_features(images).mean((2, 3))


def make_naive_tvtr_extractor(trainer: Trainer) -> Callable[[Tensor], Tensor]:
    """Return a TVTR forward pass that stores and multiplies the full attention maps."""
    vit, patches_per_head = trainer.network.backbone.body.vit, trainer.network.backbone.body.patches_per_head

    def compute_attention(attention: nn.Module, tokens: Tensor) -> tuple[Tensor, Tensor]:
        query, key, value = attention.qkv(tokens).unflatten(2, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
        attention_map = F.softmax(query @ key.transpose(2, 3) * attention.scale, dim=-1)
        return attention.proj((attention_map @ value).transpose(1, 2).flatten(2)), attention_map.detach()

    def extract_features(images: Tensor) -> Tensor:
        tokens, attention_maps = vit._pos_embed(vit.patch_embed(images)), []
        for block in vit.blocks[:-1]:
            attended, attention_map = compute_attention(block.attn, block.norm1(tokens))
            attention_maps.append(attention_map)
            tokens = tokens + block.drop_path1(attended)
            tokens = tokens + block.drop_path2(block.mlp(block.norm2(tokens)))
        product = attention_maps[0]
        for attention_map in attention_maps[1:]:
            product = attention_map @ product
        token_indices = product[:, :, 0, 1:].topk(patches_per_head).indices.flatten(1) + 1
        selected_tokens = tokens.gather(1, token_indices[:, :, None].expand(-1, -1, tokens.shape[2]))
        tokens = vit.norm(vit.blocks[-1](torch.cat([tokens[:, :1], selected_tokens], dim=1)))
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1)

    return extract_features

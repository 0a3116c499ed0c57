"""Fine-tune DINOv2-S with open-metric-learning for a time, and save its embeddings of the test images.

It runs in the peer's own environment. The loss, miner, optimiser and input size are those of the library's
pipeline for CARS196. Its batch of 20 × 10 images would get a few steps on a CPU, so the batch is 8 × 4. The
augmentation is the library's own.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from oml.datasets import ImageBaseDataset, ImageLabeledDataset
from oml.losses import TripletLossWithMiner
from oml.miners import AllTripletsMiner
from oml.models import ViTExtractor
from oml.samplers import BalanceSampler
from oml.transforms.images.torchvision import get_augs_torch, get_normalisation_resize_torch
from torch.utils.data import DataLoader

_SIZE = 224


def train_extractor(manifest: Path, seconds: float) -> ViTExtractor:
    deadline, table = time.monotonic() + seconds, pd.read_csv(manifest, dtype=str)
    table["label"] = table["identity"].factorize()[0]
    dataset = ImageLabeledDataset(table[table.duplicated("label", keep=False)], transform=get_augs_torch(_SIZE))
    extractor = ViTExtractor(None, "vits14", normalise_features=False)
    weights = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True).state_dict()
    extractor.model.load_state_dict(weights | {"mask_token": extractor.model.mask_token})
    optimizer = torch.optim.Adam(extractor.parameters(), lr=1e-5)
    criterion = TripletLossWithMiner(None, AllTripletsMiner())
    loader = DataLoader(dataset, batch_sampler=BalanceSampler(dataset.get_labels(), n_labels=8, n_instances=4))
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        if time.monotonic() > deadline:
            break
        optimizer.zero_grad()
        criterion(extractor(batch["input_tensors"]), batch["labels"]).backward()
        optimizer.step()
    return extractor.eval()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("manifest", Path), ("test", Path), ("seconds", float), ("seed", int), ("output", Path)):
        parser.add_argument(name, type=kind)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    np.random.seed(options.seed)
    extractor = train_extractor(options.manifest, options.seconds)
    images = ImageBaseDataset(
        pd.read_csv(options.test)["path"].tolist(), transform=get_normalisation_resize_torch(_SIZE)
    )
    with torch.no_grad():
        np.save(options.output, torch.cat([extractor(batch["input_tensors"]) for batch in DataLoader(images, 32)]))

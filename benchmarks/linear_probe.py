"""Logistic regression on a timm model's frozen features. It never imports runner.

    python benchmarks/linear_probe.py MODEL FOLDER

It prints the accuracy at each penalty, so that the fine-tune can be held to the best of them.
"""

import sys
from pathlib import Path

import timm
import torch
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder


@torch.no_grad()
def main(name: str, folder: str) -> None:
    network = timm.create_model(name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    splits = []
    for split in ("train", "validation"):
        images = ImageFolder(Path(folder, split), transform)
        features = torch.cat([network(pixels) for pixels, _ in DataLoader(images, 32)])
        splits.append((features.numpy(), images.targets))
    for inverse_penalty in (0.01, 0.1, 1, 10):
        model = LogisticRegression(C=inverse_penalty, max_iter=2000).fit(*splits[0])
        print(f"C={inverse_penalty}: {model.score(*splits[1]):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

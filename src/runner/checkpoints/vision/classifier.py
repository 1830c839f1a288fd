"""Loads a timm or torchvision classifier. It stays that library's module."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from runner.checkpoints.vision.description import Description, numbered_labels
from runner.checkpoints.vision.state_dict import (
    StateDict,
    load_into,
    misfit,
    read_weights,
    without_prefix,
)
from runner.core.errors import UserError


def library(source: str) -> Any:
    """Returns the module that wraps timm or torchvision. Each is slow to import."""
    if source == "timm":
        from runner.checkpoints.vision import timm_source

        return timm_source
    from runner.checkpoints.vision import torchvision_source

    return torchvision_source


def build(description: Description) -> Any:
    """Builds the network with random weights."""
    network = library(description.model_type).build(description)
    network.config = description
    return network.eval()


def fitted_to(description: Description, weights: Path) -> tuple[Description, tuple[str, ...]]:
    """Adapts the description to the file's classes, input channels and training settings."""
    saved, source = read_weights(weights), library(description.model_type)
    notes = list(saved.notes)
    if (trained := source.as_trained(description, saved.arguments)) != description:
        notes.append(
            f"{weights.name} was trained with this preprocessing: {trained.preprocessing}."
        )
    network = build(trained)
    state = without_prefix(saved.state, network.state_dict())
    names = (f"{name}.weight" for name in source.head_names(network))
    head = next((state[name] for name in names if name in state), None)
    count = len(head) if head is not None and head.ndim else 0
    if count != len(trained.labels):
        trained = replace(trained, labels=numbered_labels(count))
    convolutions = (n for n, one in network.named_modules() if isinstance(one, torch.nn.Conv2d))
    first = state.get(f"{next(convolutions, None)}.weight")
    is_greyscale = first is not None and first.shape[1:2] == (1,)
    if is_greyscale and (grey := source.with_one_channel(trained)) != trained:
        mean, std = (grey.preprocessing[key][0] for key in ("mean", "std"))
        notes.append(
            f"{weights.name} takes one channel, so images are read as greyscale and normalised "
            f"with mean {mean:.3f} and deviation {std:.3f}."
        )
        trained = grey
    return trained, tuple(notes)


def load_classifier(
    description: Description,
    weights: Path,
    labels: Sequence[str],
    *,
    new_head: bool,
    head_order: Sequence[int] | None,
) -> Any:
    """Loads the weights. Output n of the head is the checkpoint's output `head_order[n]`."""
    source = library(description.model_type)
    network = build(replace(description, labels=list(labels)))
    state = without_prefix(read_weights(weights).state, network.state_dict())
    heads = tuple(f"{name}." for name in source.head_names(network))

    def with_head(state: StateDict) -> StateDict:
        if new_head:
            own = {n: tensor for n, tensor in network.state_dict().items() if n.startswith(heads)}
            return {n: tensor for n, tensor in state.items() if not n.startswith(heads)} | own
        rows = list(head_order) if head_order else slice(None)
        return {n: tensor[rows] if n.startswith(heads) else tensor for n, tensor in state.items()}

    if problem := misfit(with_head(state), network):
        try:
            state = source.modernised(state, description)
            problem = misfit(with_head(state), network)
        except (RuntimeError, KeyError, ValueError, AssertionError):
            pass  # the first problem says more than timm's does
    if problem:
        raise UserError(
            f"{weights} does not fit {description.model_type}'s {description.architecture}: it "
            f"{problem}. Check model.id, and that the weights come from that library."
        )
    load_into(network, with_head(state), strict=False)
    return network

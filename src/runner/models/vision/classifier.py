"""Loads a timm or torchvision classifier and its preprocessor. It stays that library's module."""

import json
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from runner.errors import UserError
from runner.models.vision.description import FORMAT, Description, numbered_labels
from runner.models.vision.state_dict import StateDict, misfit, read_state_dict


def library(source: str) -> Any:
    return import_module(f"runner.models.vision.{source}_source")


def build(description: Description) -> Any:
    """With random weights."""
    network = library(description.model_type).build(description)
    network.config = description
    return network.eval()


def fitted_to(description: Description, weights: Path) -> Description:
    """With as many classes as the head in this file has."""
    state = read_state_dict(weights)
    heads = library(description.model_type).head_names(build(description))
    head = next((state[f"{name}.weight"] for name in heads if f"{name}.weight" in state), None)
    count = len(head) if head is not None and head.ndim else 0
    if count == len(description.labels):
        return description
    return replace(description, labels=numbered_labels(count))


def load_classifier(
    description: Description,
    weights: Path,
    labels: Sequence[str],
    *,
    new_head: bool,
    head_order: Sequence[int] | None,
) -> Any:
    """Class n becomes what was class `head_order[n]`."""
    source, state = library(description.model_type), read_state_dict(weights)
    network = build(replace(description, labels=list(labels)))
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
    network.load_state_dict(with_head(state), strict=False)
    return network


class Preprocessor:
    """The library's own transform, behind as much of a transformers processor as we use."""

    def __init__(self, description: Description) -> None:
        self._description = description
        self._transform = library(description.model_type).transform(description)

    def __call__(self, images: Sequence[Any], return_tensors: str) -> dict[str, torch.Tensor]:
        return {"pixel_values": torch.stack(list(map(self._transform, images)))}

    def to_json_string(self) -> str:
        header = {"format": FORMAT, "library": self._description.model_type}
        return json.dumps(header | self._description.preprocessing, indent=2) + "\n"

    def save_pretrained(self, folder: Path) -> None:
        (folder / "preprocessor_config.json").write_text(self.to_json_string())

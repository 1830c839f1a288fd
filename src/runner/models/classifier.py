"""Loads a transformers classifier, with the head that the data needs."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from runner.models.checkpoint import Checkpoint
from runner.models.pretrained import load_config, load_weights


def head_labels(config: Any) -> list[str] | None:
    """The names of a head's classes, if it picks one of them."""
    if config.problem_type in (None, "single_label_classification"):
        return [str(config.id2label[index]) for index in range(config.num_labels)]
    return None


def load_classifier(
    checkpoint: Checkpoint,
    auto_class: str,
    labels: Sequence[str],
    config_changes: Mapping[str, Any],
    *,
    new_head: bool,
) -> Any:
    config = load_config(checkpoint)
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: index for index, label in enumerate(labels)}
    config.problem_type = "single_label_classification"
    config.update(config_changes)
    if not new_head:
        return load_weights(checkpoint, auto_class, config)
    network = load_weights(checkpoint, auto_class, config, may_lack=_is_in_the_head)
    _reset_last_layer(network)
    return network


def _is_in_the_head(network: Any, weight: str) -> bool:
    return not weight.startswith(f"{network.base_model_prefix}.") or ".pooler." in weight


def reorder_classes(network: Any, order: Sequence[int]) -> None:
    """Class n becomes what was class `order[n]`."""
    for parameter in _last_layer(network).parameters():
        parameter.data = parameter.data[list(order)]


def _last_layer(network: Any) -> torch.nn.Linear:
    return [module for module in network.modules() if isinstance(module, torch.nn.Linear)][-1]


def _reset_last_layer(network: Any) -> None:
    """An old head with as many classes would otherwise be kept, for labels that are not its own."""
    last = _last_layer(network)
    torch.nn.init.normal_(last.weight, std=getattr(network.config, "initializer_range", 0.02))
    if last.bias is not None:
        torch.nn.init.zeros_(last.bias)

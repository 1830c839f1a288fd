"""Loads a transformers classifier, with its own head or the one that the data needs."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transformers

from runner.checkpoints.pretrained import load_config, naming_faults_in
from runner.checkpoints.vision.description import numbered_labels
from runner.checkpoints.weights import load_weights, tensor_shapes
from runner.core.errors import UserError
from runner.plugins import Checkpoint

# Architectures that config.json names when a script saved a classifier under its encoder's name.
HEADLESS = ("Model", "ForMaskedLM", "ForPreTraining", "ForCausalLM", "ForCTC")
WITH_TWO_HEADS = "ForImageClassificationWithTeacher"
MARKER = 7919  # a number of classes by which the tensors that depend on it are found


def head_labels(checkpoint: Checkpoint, auto_class: str) -> list[str] | None:
    """Returns the names of the head's outputs if the weights hold one, whatever config says."""
    names = checkpoint.config.get("architectures") or []
    config = load_config(checkpoint)
    try:
        skeleton = _skeleton(checkpoint, auto_class, config)
    except UserError:  # there is no such classifier, which loading its weights will report
        return _class_names(checkpoint, config.num_labels)
    if names and all(_has_another_head(name, skeleton) for name in names):
        return None
    shapes, outputs = tensor_shapes(checkpoint), _output_tensors(skeleton)
    if sizes := [shapes[name][0] for name in outputs if name in shapes]:
        return _class_names(checkpoint, sizes[0])
    if type(skeleton).__name__ in names and not checkpoint.adapter:
        # It should have a head, so loading it reports the missing tensors.
        return _class_names(checkpoint, len(checkpoint.config.get("id2label") or range(2)))
    return None


def load_classifier(
    checkpoint: Checkpoint,
    auto_class: str,
    labels: Sequence[str],
    config_changes: Mapping[str, Any],
    *,
    new_head: bool,
    head_order: Sequence[int] | None = None,
) -> Any:
    """Returns it with an output for each label. Output n was output `head_order[n]`."""
    config = load_config(checkpoint)
    config.update(config_changes)
    skeleton = _skeleton(checkpoint, auto_class, config)
    outputs, shapes = _output_tensors(skeleton), tensor_shapes(checkpoint)
    # An adapter can be merged only into a head of its own size, also one that is then replaced.
    own_size = next((shapes[name][0] for name in outputs if name in shapes), len(labels))
    config.id2label = dict(enumerate(numbered_labels(own_size)))
    problem_type, config.problem_type = config.problem_type, None
    may_lack = is_in_the_head if new_head else None
    network = load_weights(checkpoint, _loader(checkpoint, auto_class), config, may_lack)
    for name in outputs:
        tensor = network.get_parameter(name)
        if new_head:  # also an old one of the same size, whose labels are not the data's
            spread = getattr(config, "initializer_range", 0.02) * (tensor.ndim > 1)
            tensor.data = torch.randn(len(labels), *tensor.shape[1:]) * spread
            network.get_submodule(name.rpartition(".")[0]).out_features = len(labels)
        elif head_order:
            tensor.data = tensor.data[list(head_order)]
    network.num_labels = len(labels)
    network.config.id2label = dict(enumerate(labels))
    network.config.label2id = {label: index for index, label in enumerate(labels)}
    network.config.problem_type = problem_type
    return network


def _has_another_head(architecture: str, skeleton: Any) -> bool:
    """Whether the head is another task's. A tagger's last layer is named like a classifier's."""
    if not hasattr(transformers, architecture):
        return architecture.endswith(("ForTokenClassification", "ForMultipleChoice"))
    return architecture != type(skeleton).__name__ and not architecture.endswith(HEADLESS)


def is_in_the_head(network: Any, weight: str) -> bool:
    return not weight.startswith(f"{network.base_model_prefix}.") or ".pooler." in weight


def _loader(checkpoint: Checkpoint, auto_class: str) -> str:
    """Returns the class to load. The auto class would drop one of a distilled model's heads."""
    names = checkpoint.config.get("architectures") or ()
    distilled = (name for name in names if name.endswith(WITH_TWO_HEADS))
    return next((name for name in distilled if hasattr(transformers, name)), auto_class)


def _skeleton(checkpoint: Checkpoint, auto_class: str, config: Any) -> Any:
    """Builds the classifier without any weights, and with `MARKER` classes."""
    config = copy.deepcopy(config)
    # An assignment would validate each of the thousands of names, at every load.
    vars(config)["id2label"] = dict(enumerate(numbered_labels(MARKER)))
    loader = getattr(transformers, _loader(checkpoint, auto_class))
    with naming_faults_in(checkpoint, "config"), torch.device("meta"):
        if hasattr(loader, "from_config"):
            return loader.from_config(config, trust_remote_code=checkpoint.trust_remote_code)
        return loader(config)


def _output_tensors(skeleton: Any) -> list[str]:
    return [name for name, tensor in skeleton.named_parameters() if tensor.shape[:1] == (MARKER,)]


def _class_names(checkpoint: Checkpoint, count: int) -> list[str]:
    config, places = checkpoint.config, list(map(str, range(count)))
    by_index = {str(index): str(name) for index, name in (config.get("id2label") or {}).items()}
    by_name = {str(index): str(name) for name, index in (config.get("label2id") or {}).items()}
    if all(name == f"LABEL_{index}" for index, name in by_index.items()):
        # transformers' placeholders, which scripts leave in place when they set just label2id.
        fits = set(by_name) == set(places)
        return [by_name[place] for place in places] if fits else numbered_labels(count)
    if checkpoint.config_folder == checkpoint.base_folder and len(by_index) != count:
        return numbered_labels(count)  # an adapter's head has replaced the one that these name
    if set(by_index) != set(places):
        raise UserError(
            f"id2label in the config.json of {checkpoint.name} has the keys "
            f"{', '.join(list(by_index)[:12])}, but the head has {count} outputs, numbered from "
            f"0 to {count - 1}. Correct id2label so that it names each of them."
        )
    return [by_index[place] for place in places]

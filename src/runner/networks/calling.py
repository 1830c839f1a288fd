"""One way to call a network, whether it is from transformers, timm, torchvision or a plugin."""

import inspect
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch

from runner.checkpoints.vision.description import Description
from runner.plugins import Family, Inputs, Outputs, TaskModel, registry

if TYPE_CHECKING:
    from runner.runtime.predictor import Predictor


def is_plain(network: Any) -> bool:
    """Whether it takes one tensor and gives the logits, as timm's and torchvision's do."""
    return isinstance(network.config, Description)


def is_from_transformers(network: Any) -> bool:
    return hasattr(network, "save_pretrained")


def device_of(network: torch.nn.Module) -> torch.device:
    return next(network.parameters()).device


def to_device(inputs: Inputs, device: torch.device) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array).to(device) for name, array in inputs.items()}


def argument_names(network: torch.nn.Module) -> list[str]:
    return list(inspect.signature(type(network).forward).parameters)[1:]


def arguments(network: Any, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Returns a batch under the names that the network has for it."""
    if is_plain(network):
        return {argument_names(network)[0]: inputs["pixel_values"]}
    if not is_from_transformers(network):
        return {name: inputs[name] for name in argument_names(network) if name in inputs}
    # Some language models work their positions out from the mask.
    unused = ("_",) if "position_ids" in argument_names(network) else ("_", "position_ids")
    return {name: value for name, value in inputs.items() if not name.startswith(unused)}


def forward(
    network: Any, inputs: Mapping[str, torch.Tensor], *, hidden_states: bool = False
) -> Any:
    """Returns the named outputs, with `hidden_states` if asked for and the network has them."""
    if is_from_transformers(network):
        return network(**arguments(network, inputs), output_hidden_states=hidden_states)
    if not is_plain(network):
        return SimpleNamespace(**{"hidden_states": ()} | network(**arguments(network, inputs)))
    states: list[torch.Tensor] = []

    def keep(block: torch.nn.Module, given: tuple[torch.Tensor], output: torch.Tensor) -> None:
        states.extend([output] if states else [given[0], output])

    with ExitStack() as hooks:
        for block in find_blocks(network).values() if hidden_states else ():
            hooks.enter_context(block.register_forward_hook(keep))
        return SimpleNamespace(logits=network(inputs["pixel_values"]), hidden_states=states)


def named_outputs(outputs: Any, names: Sequence[str]) -> dict[str, torch.Tensor]:
    """Returns some of the outputs of `forward`, in f32."""
    return {name: getattr(outputs, name).float() for name in names}


def logits_of(
    predictor: "Predictor", outputs: Any, inputs: Mapping[str, torch.Tensor]
) -> torch.Tensor:
    """Returns what the task's losses and metrics take, from the outputs of `forward`."""
    named = named_outputs(outputs, predictor.output_names)
    return torch.as_tensor(predictor.read_outputs(named, inputs))


@torch.no_grad()
def run_network(network: Any, inputs: Inputs) -> Any:
    return forward(network, to_device(inputs, device_of(network)))


def network_outputs(network: Any, inputs: Inputs, names: Sequence[str] = ("logits",)) -> Outputs:
    """Runs the network as an engine runs a saved model."""
    named = named_outputs(run_network(network, inputs), names)
    return {name: tensor.cpu().numpy() for name, tensor in named.items()}


def encoder_prefix(network: Any) -> str:
    """Returns what the paths of the encoder's modules start with, such as `bert.`."""
    encoder = getattr(network, "base_model", network)
    return next((f"{name}." for name, one in network.named_children() if one is encoder), "")


def family_name_of(network: Any) -> str:
    architecture = network.config.architecture if is_plain(network) else ""
    return registry.family_name(network.config.model_type, architecture)


def family_of(network: Any) -> Family | None:
    return registry.family(family_name_of(network))


def find_blocks(network: Any) -> dict[str, torch.nn.Module]:
    """Returns the encoder's blocks by path, or none for a network with no family."""
    if not (family := family_of(network)):
        return {}
    pattern = re.escape(encoder_prefix(network) + family.blocks).replace(r"\*", r"\d+")
    return {path: one for path, one in network.named_modules() if re.fullmatch(pattern, path)}


def sensitivity_probe(
    model: TaskModel, outputs: Any, inputs: Mapping[str, torch.Tensor], generator: torch.Generator
) -> torch.Tensor:
    """Returns a scalar whose squared change estimates how far the predictions have moved."""
    terms = model.task.sensitivity_terms(logits_of(model.predictor, outputs, inputs))
    if terms[0].numel() > 1:  # random signs keep a row's terms from cancelling or adding up
        terms = terms * torch.randn(terms.shape, generator=generator).sign().to(terms)
    return torch.as_tensor(terms.sum())

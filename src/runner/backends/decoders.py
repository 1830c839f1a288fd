"""What exporting a language model adds: its KV cache, and masks that allow padding."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import openvino as ov
import torch
from openvino import opset13 as ops
from torch.export import Dim, ExportedProgram

from runner.networks.calling import arguments, to_device
from runner.plugins import Inputs
from runner.runtime.ports import PAST, PRESENT

PARTS = ("key", "value")
EXAMPLE_PAST = 5  # torch.export takes a size of 0 or 1 for a constant


class _WithCache(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: dict[str, torch.Tensor], past: list[torch.Tensor]) -> list[Any]:
        cache = _empty_cache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(key[:, :, :0], value[:, :, :0], layer)
            cache.layers[layer].keys, cache.layers[layer].values = key, value
        logits = self.network(**inputs, past_key_values=cache, use_cache=True).logits
        return [logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))]


def export_decoder(network: Any, example: Inputs) -> tuple[ExportedProgram, list[str], list[str]]:
    """Returns a program whose KV cache is plain inputs and outputs, and the names of those."""
    inputs = arguments(network, to_device(example, torch.device("cpu")))
    with torch.no_grad():
        layers = network(**inputs, past_key_values=_empty_cache()).past_key_values.layers
        parts = (part for layer in layers for part in (layer.keys, layer.values))
        past = [part[:, :, :EXAMPLE_PAST].clone() for part in parts]
        inputs = {
            name: tensor if name == "attention_mask" else tensor[:, EXAMPLE_PAST:].clone()
            for name, tensor in inputs.items()
        }
        shapes = (
            {name: {0: Dim.DYNAMIC, 1: Dim.DYNAMIC} for name in inputs},
            [{0: Dim.DYNAMIC, 2: Dim.DYNAMIC} for _ in past],
        )
        program = torch.export.export(
            _WithCache(network).eval(), (inputs, past), dynamic_shapes=shapes
        )
    places = [f"{layer}.{part}" for layer in range(len(layers)) for part in PARTS]
    return (
        program,
        [*inputs, *(f"{PAST}.{place}" for place in places)],
        ["logits", *(f"{PRESENT}.{place}" for place in places)],
    )


def make_stateful(model: ov.Model) -> None:
    """Moves the KV cache inside, in place."""
    from optimum.exporters.openvino.stateful import patch_stateful

    # Our cache has the usual layout whatever the architecture, so optimum need not know which.
    patch_stateful(SimpleNamespace(is_encoder_decoder=False, model_type=""), model)


def use_finite_masks(model: ov.Model) -> bool:
    """Replaces boolean attention masks, such as OPT's, which give NaN for a padding token."""
    changed = False
    for op in model.get_ops():
        if op.get_type_name() == "ScaledDotProductAttention" and op.get_input_size() > 3:
            mask = op.input_value(3)
            if mask.get_element_type() == ov.Type.boolean:
                hidden = np.float32(np.finfo(np.float16).min)
                op.input(3).replace_source_output(ops.select(mask, np.float32(0), hidden).output(0))
                changed = True
    return changed


def _empty_cache() -> Any:
    from transformers import DynamicCache

    return DynamicCache()

"""A torch network -> f32 OpenVINO IR, with any quantizers that it has."""

from pathlib import Path
from typing import Any

import openvino as ov
import torch

from runner.backends.decoders import use_finite_masks
from runner.backends.int8_weights import store_weights_as_int8
from runner.backends.layer_names import LayerFinder
from runner.backends.openvino import NODE_NAME
from runner.errors import UnsupportedError
from runner.measure.runtime import read_ir, save_ir
from runner.models.networks import is_plain
from runner.models.quantizers import is_quantized
from runner.plugins import Conversion

FUNCTIONS = {"Convolution": "convolution", "GroupConvolution": "convolution", "MatMul": "linear"}
NO_EXPORTER = (
    "does not allow for the export",
    "unsupported architecture",
    "not officially supported",
)


def trace_to_ir(network: Any, conversion: Conversion, folder: Path) -> None:
    if is_plain(network):
        pixels = torch.from_numpy(conversion.example["pixel_values"])
        model = ov.convert_model(network, example_input=pixels, input=[[-1, *pixels.shape[1:]]])
        name_ports(model, ["pixel_values"])
    else:
        _export_with_optimum(network, conversion, folder)
        model = read_ir(folder)
    new_masks = conversion.generates and use_finite_masks(model)
    if is_quantized(network):
        save_ir(store_weights_as_int8(model), folder)
    elif _restore_layer_names(model, network) or is_plain(network) or new_masks:
        save_ir(model, folder)


def _export_with_optimum(network: Any, conversion: Conversion, folder: Path) -> None:
    """ov.convert_model cannot trace BERT. Given no ov_config, this writes true f32."""
    from optimum.exporters.openvino import export_from_model

    # Tracing refuses one buffer under two names, which a forward pass leaves in LongRoPE.
    for module in network.modules():
        if hasattr(module, "original_inv_freq"):
            module.inv_freq = module.inv_freq.clone()
    try:
        export_from_model(
            network, folder, task=conversion.export_task, stateful=conversion.stateful
        )
    except ValueError as error:
        if not any(words in str(error) for words in NO_EXPORTER):
            raise
        raise UnsupportedError(
            f"optimum-intel cannot export {network.config.model_type} models with the transformers "
            f"release that this package needs, and every job exports its baseline so. Choose "
            f"another model. It says: {str(error)[:200]}"
        ) from error


def name_ports(model: ov.Model, inputs: list[str]) -> None:
    """As optimum-intel expects them."""
    for port, name in zip([*model.inputs, model.output()], [*inputs, "logits"], strict=True):
        port.get_tensor().set_names({name})


def _restore_layer_names(model: ov.Model, network: Any) -> bool:
    finder, renamed = LayerFinder(network), False
    for op in model.get_ops():
        function = FUNCTIONS.get(op.get_type_name())
        if function and (weight := op.input_value(1).get_node()).get_type_name() == "Constant":
            match = NODE_NAME.match(op.get_friendly_name())
            if path := finder.find(weight.get_data(), match[1] if match else None):
                op.set_friendly_name(f"__module.{path}/aten::{function}/{op.get_name()}")
                renamed = True
    return renamed

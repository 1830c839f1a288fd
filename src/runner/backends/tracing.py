"""Exports a torch network to f32 OpenVINO IR, with any quantizers that it has."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import openvino as ov
import torch

from runner.backends.decoders import use_finite_masks
from runner.backends.int8_weights import store_weights_as_int8
from runner.backends.layer_names import NODE_NAME, LayerFinder
from runner.core.errors import UnsupportedError
from runner.networks.calling import (
    argument_names,
    arguments,
    is_from_transformers,
    is_plain,
    to_device,
)
from runner.networks.quantizers import is_quantized
from runner.plugins import Conversion
from runner.runtime.openvino import read_ir, save_ir

FUNCTIONS = {"Convolution": "convolution", "GroupConvolution": "convolution", "MatMul": "linear"}
# optimum-intel bounds these at transformers 5.0. Our tests show that they export rightly.
EXPORT_DESPITE_THE_BOUND = ("gemma", "gemma2", "gemma3_text")


def trace_to_ir(network: Any, conversion: Conversion, folder: Path) -> None:
    by_optimum = conversion.generates or _suits_optimum(network, conversion.export_task)
    if by_optimum:
        export_with_optimum(network, conversion, folder)
        model = read_ir(folder)
    else:
        model = _trace(network, conversion)
    new_masks = (conversion.generates or not by_optimum) and use_finite_masks(model)
    if is_quantized(network):
        save_ir(store_weights_as_int8(model), folder)
    elif _restore_layer_names(model, network) or not by_optimum or new_masks:
        save_ir(model, folder)


def _suits_optimum(network: Any, task: str) -> bool:
    """An embedder on a decoder would get inputs that optimum-intel's own loader never gives."""
    from transformers.models.auto import modeling_auto

    if not is_from_transformers(network):
        return False
    decoders = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys()
    decoders -= modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES.keys()
    is_bare_decoder = task == "feature-extraction" and network.config.model_type in decoders
    return not (is_bare_decoder or _optimum_obstacle(network.config, task))


def require_optimum_exporter(config: Any, task: str) -> None:
    """Refuses a language model that optimum-intel cannot export, since nothing else can."""
    if obstacle := _optimum_obstacle(config, task):
        raise UnsupportedError(
            f"optimum-intel cannot export {config.model_type} models: {obstacle}. Every job "
            "exports its baseline with it, so choose another model."
        )


def _optimum_obstacle(config: Any, task: str) -> str | None:
    from optimum.exporters.openvino import model_configs  # noqa: F401 (registers the exporters)
    from optimum.exporters.tasks import TasksManager
    from optimum.intel.utils.import_utils import is_transformers_version

    try:
        exporter = TasksManager.get_exporter_config_constructor(
            "openvino", task=task, model_type=config.model_type, library_name="transformers"
        ).func
    except (KeyError, ValueError):
        return f"it has no exporter for them and {task}"
    if config.model_type in EXPORT_DESPITE_THE_BOUND:
        exporter.MAX_TRANSFORMERS_VERSION = None
    for name, beyond in (("MIN_TRANSFORMERS_VERSION", "<"), ("MAX_TRANSFORMERS_VERSION", ">")):
        bound = getattr(exporter, name, None)
        if bound and is_transformers_version(beyond, str(bound)):
            return "its exporter does not take the transformers release that this package needs"
    return None


def export_with_optimum(network: Any, conversion: Conversion, folder: Path) -> None:
    """Exports in f32, which is what optimum-intel writes when it gets no ov_config."""
    from optimum.exporters.openvino import export_from_model

    require_optimum_exporter(network.config, conversion.export_task)
    # Tracing refuses one buffer under two names, which a forward pass leaves in LongRoPE.
    for module in network.modules():
        if hasattr(module, "original_inv_freq"):
            module.inv_freq = module.inv_freq.clone()
    with _traced_once():
        export_from_model(
            network, folder, task=conversion.export_task, stateful=conversion.stateful
        )


@contextmanager
def _traced_once() -> Iterator[None]:
    """torch would trace a second time to check the first. We check the IR itself instead."""
    trace = torch.jit.trace
    torch.jit.trace = partial(trace, check_trace=False)
    try:
        yield
    finally:
        torch.jit.trace = trace


def _trace(network: Any, conversion: Conversion) -> ov.Model:
    """Exports with OpenVINO's own converter a model that optimum-intel does not know."""
    tensors = to_device(conversion.example, torch.device("cpu"))
    names = ["pixel_values"]
    if not is_plain(network):
        names = [name for name in argument_names(network) if name in tensors]
    free_axes = 2 if conversion.has_length else 1
    shapes = [[-1] * free_axes + list(tensors[name].shape[free_axes:]) for name in names]
    example = arguments(network, {name: tensors[name] for name in names})
    has_masks = "input_ids" in names and is_from_transformers(network)
    try:
        with _traceable_masks(network, conversion) if has_masks else nullcontext(), _traced_once():
            model = ov.convert_model(network, example_input=example, input=shapes)
    except Exception as error:
        raise UnsupportedError(
            f"Neither optimum-intel nor OpenVINO's converter can export this "
            f"{network.config.model_type} model: {' '.join(str(error).split())[:300]} Choose "
            "another model."
        ) from error
    name_ports(model, [*names, *conversion.output_names])
    return model


def _traceable_masks(network: Any, conversion: Conversion) -> AbstractContextManager[Any]:
    """transformers' attention masks cannot be traced, and optimum-intel's patch suits any model."""
    from optimum.exporters.openvino.model_configs import BertOpenVINOConfig

    exporter = BertOpenVINOConfig(network.config, task=conversion.export_task)
    patch: AbstractContextManager[Any] = exporter.patch_model_for_export(network)
    return patch


def name_ports(model: ov.Model, names: list[str]) -> None:
    """Names the inputs and then the outputs, as optimum-intel expects them."""
    for port, name in zip([*model.inputs, *model.outputs], names, strict=False):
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

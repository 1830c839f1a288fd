"""An IR compiled for the CPU. Scoring, timing and parity all run through this."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from runner.config import RuntimeConfig
from runner.core.files import written_aside
from runner.plugins import Inputs
from runner.runtime import ports

IR_FILE = "openvino_model.xml"
EXACT = RuntimeConfig(precision="f32", threads=None)


@cache
def _core() -> ov.Core:
    return ov.Core()


def read_ir(folder: Path) -> ov.Model:
    return _core().read_model(folder / IR_FILE)


def save_ir(model: ov.Model, folder: Path) -> None:
    """Saves in f32. It writes aside, since the model may be reading the files that it replaces."""
    file = folder / IR_FILE
    with written_aside(file) as aside, written_aside(file.with_suffix(".bin")):
        ov.save_model(model, aside, compress_to_fp16=False)


def input_shapes(model: ov.Model | ov.CompiledModel) -> ports.Shapes:
    return {
        port.get_any_name(): [
            axis.get_length() if axis.is_static else None for axis in port.get_partial_shape()
        ]
        for port in model.inputs
    }


class Runtime:
    def __init__(self, model: ov.Model, settings: RuntimeConfig) -> None:
        properties: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
        if settings.precision == "f32":
            properties |= {
                "INFERENCE_PRECISION_HINT": "f32",
                "KV_CACHE_PRECISION": "f32",
                "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
            }
        if settings.threads:
            properties["INFERENCE_NUM_THREADS"] = settings.threads
        self._compiled = _core().compile_model(model, "CPU", properties)
        self._request = self._compiled.create_infer_request()
        self.precision = self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.threads = self._compiled.get_property("INFERENCE_NUM_THREADS")
        self._shapes = input_shapes(self._compiled)
        self._output_names = [ports.output_name(one.get_names()) for one in self._compiled.outputs]
        self._is_stateful = bool(model.get_sinks())
        self._past: Inputs = {}

    def shortcuts(self) -> dict[str, Any]:
        """Returns what the runtime approximates in a model with a KV cache, besides precision."""
        if not self._is_stateful and not any(name.startswith(ports.PAST) for name in self._shapes):
            return {}
        setting = self._compiled.get_property
        cache = setting("KV_CACHE_PRECISION").get_type_name()
        return {
            "kv_cache_precision": cache if self._is_stateful else "f32",
            "dynamic_quantization_group_size": setting("DYNAMIC_QUANTIZATION_GROUP_SIZE"),
        }

    def adapt(self, inputs: Inputs) -> Inputs:
        return ports.feed(self._shapes, inputs)

    def infer(self, adapted: Inputs) -> np.ndarray:
        if self._is_stateful:
            self._request.reset_state()
        return self._run(adapted)

    def extend(self, inputs: Inputs) -> np.ndarray:
        return self._run(self.adapt(inputs) | self._past)

    def _run(self, feed: Inputs) -> np.ndarray:
        outputs = self._request.infer(feed).to_tuple()
        self._past = ports.past_from(self._output_names, outputs)
        return ports.task_outputs(self._output_names, outputs)

    def logits(self, inputs: Inputs) -> np.ndarray:
        return self.infer(self.adapt(inputs))

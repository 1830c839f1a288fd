"""An IR compiled for the CPU. Scoring, timing and parity all run through this."""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from runner.config import RuntimeConfig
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
    """True f32. Aside first, since the model may be reading from the files that it replaces."""
    with tempfile.TemporaryDirectory(dir=folder) as aside:
        ov.save_model(model, Path(aside) / IR_FILE, compress_to_fp16=False)
        for file in Path(aside).iterdir():
            file.replace(folder / file.name)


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
        self._output_names = [min(port.get_names(), default="") for port in self._compiled.outputs]
        self._is_stateful = bool(model.get_sinks())
        self._past: Inputs = {}

    def shortcuts(self) -> dict[str, Any]:
        """What the runtime approximates in a language model, besides its `precision`."""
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
        return np.asarray(outputs[0])

    def logits(self, inputs: Inputs) -> np.ndarray:
        return self.infer(self.adapt(inputs))

"""An IR compiled for the CPU. Scoring, timing and parity all run through this."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from runner.config import RuntimeConfig
from runner.plugins import Inputs

IR_FILE = "openvino_model.xml"
EXACT = RuntimeConfig(precision="f32", threads=None)


def read_ir(folder: Path) -> ov.Model:
    return ov.Core().read_model(folder / IR_FILE)


def save_ir(model: ov.Model, folder: Path) -> None:
    """True f32. Aside first, since the model may be reading from the files that it replaces."""
    with tempfile.TemporaryDirectory(dir=folder) as aside:
        ov.save_model(model, Path(aside) / IR_FILE, compress_to_fp16=False)
        for file in Path(aside).iterdir():
            file.replace(folder / file.name)


def ir_inputs(model: ov.Model, inputs: Inputs) -> Inputs:
    """Just the inputs that the IR takes. Tokenizers and IRs disagree on token_type_ids."""
    names = [port.get_any_name() for port in model.inputs]
    if "token_type_ids" in names and "token_type_ids" not in inputs:
        inputs = inputs | {"token_type_ids": np.zeros_like(inputs["input_ids"])}
    return {name: inputs[name] for name in names}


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
        self._compiled = ov.Core().compile_model(model, "CPU", properties)
        self._request = self._compiled.create_infer_request()
        self.precision = self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.threads = self._compiled.get_property("INFERENCE_NUM_THREADS")

    def adapt(self, inputs: Inputs) -> Inputs:
        return ir_inputs(self._compiled, inputs)

    def infer(self, adapted: Inputs) -> np.ndarray:
        return self._request.infer(adapted)[0]

    def logits(self, inputs: Inputs) -> np.ndarray:
        return self.infer(self.adapt(inputs))

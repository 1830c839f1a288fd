"""An IR compiled for a device. Scoring, timing and parity all run through this."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import openvino as ov

from runner.config import RuntimeConfig
from runner.core.errors import UserError
from runner.core.files import scratch_folder
from runner.plugins import Inputs, Outputs
from runner.records.facts import Facts
from runner.records.result import IR_FILE
from runner.runtime import ports

EXACT = RuntimeConfig(precision="f32", threads=None)
ISA_LIMIT = "ONEDNN_MAX_CPU_ISA"  # makes this CPU compute as an older one
ISAS_WITHOUT_BF16 = ("SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX512_CORE", "AVX512_CORE_VNNI")


@cache
def _core() -> ov.Core:
    return ov.Core()


def read_ir(folder: Path) -> ov.Model:
    return _core().read_model(folder / IR_FILE)


def save_ir(model: ov.Model, folder: Path, file_name: str = IR_FILE) -> None:
    """Saves in f32. It writes aside, since the model may be reading the files that it replaces."""
    with scratch_folder(folder) as scratch:
        ov.save_model(model, scratch / file_name, compress_to_fp16=False)
        for file in scratch.iterdir():
            file.replace(folder / file.name)


def input_shapes(model: ov.Model | ov.CompiledModel) -> ports.Shapes:
    return {
        port.get_any_name(): [
            axis.get_length() if axis.is_static else None for axis in port.get_partial_shape()
        ]
        for port in model.inputs
    }


def read_graph(file: Path) -> ov.Model:
    """As `read_ir`, for a file that a user may have copied."""
    try:
        return _core().read_model(file)
    except RuntimeError as error:
        reason = str(error).strip().rpartition("\n")[2]
        raise UserError(
            f"OpenVINO cannot read {file}: {reason[:200]} Copy the model again."
        ) from error


def properties(settings: RuntimeConfig) -> dict[str, Any]:
    found: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
    if settings.precision == "f32":
        found |= {
            "INFERENCE_PRECISION_HINT": "f32",
            "KV_CACHE_PRECISION": "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
        }
    elif settings.device == "CPU" and os.environ.get(ISA_LIMIT, "").upper() in ISAS_WITHOUT_BF16:
        # OpenVINO would still choose bf16 where the CPU has it, and then find no kernels.
        found["INFERENCE_PRECISION_HINT"] = "f32"
    if settings.threads:
        found["INFERENCE_NUM_THREADS"] = settings.threads
    return found


class Runtime:
    def __init__(self, model: ov.Model, settings: RuntimeConfig) -> None:
        try:
            self._compiled = _core().compile_model(model, settings.device, properties(settings))
        except RuntimeError as error:
            if settings.device == "CPU":
                raise
            raise UserError(
                f"OpenVINO cannot compile the model for runtime.device={settings.device}: "
                f"{' '.join(str(error).split())[-300:]} Say runtime.device=CPU."
            ) from error
        self._request = self._compiled.create_infer_request()
        precision = self._setting("INFERENCE_PRECISION_HINT")
        self.precision = precision.get_type_name() if precision else "the device's default"
        self.threads = self._setting("INFERENCE_NUM_THREADS") or 0
        self._shapes = input_shapes(self._compiled)
        self._output_names = [ports.output_name(one.get_names()) for one in self._compiled.outputs]
        self._is_stateful = bool(model.get_sinks())
        self._past: Inputs = {}

    @property
    def has_kv_cache(self) -> bool:
        return self._is_stateful or any(name.startswith(ports.PAST) for name in self._shapes)

    def shortcuts(self) -> Facts:
        """Returns what the runtime approximates in a model with a KV cache, besides precision."""
        cache = self._setting("KV_CACHE_PRECISION") if self._is_stateful else None
        return Facts(
            kv_cache_precision=cache.get_type_name() if cache else "f32",
            dynamic_quantization_group_size=self._setting("DYNAMIC_QUANTIZATION_GROUP_SIZE"),
        )

    def _setting(self, name: str) -> Any:
        """Returns None for a property that the device does not have."""
        has_it = name in self._compiled.get_property("SUPPORTED_PROPERTIES")
        return self._compiled.get_property(name) if has_it else None

    def adapt(self, inputs: Inputs) -> Inputs:
        return ports.feed(self._shapes, inputs)

    def infer(self, adapted: Inputs) -> Outputs:
        if self._is_stateful:
            self._request.reset_state()
        return self._run(adapted)

    def extend(self, inputs: Inputs) -> Outputs:
        return self._run(self.adapt(inputs) | self._past)

    def _run(self, feed: Inputs) -> Outputs:
        outputs = self._request.infer(feed).to_tuple()
        self._past = ports.past_from(self._output_names, outputs)
        return ports.without_cache(self._output_names, outputs)

    def outputs(self, inputs: Inputs) -> Outputs:
        return self.infer(self.adapt(inputs))

"""An ONNX file on ONNX Runtime's CPU provider."""

from pathlib import Path

import onnxruntime
import psutil

from runner.core import devices
from runner.plugins import Inputs, Outputs
from runner.runtime import ports


class OnnxRuntime:
    precision = "f32"

    def __init__(self, file: Path, threads: int | None, *, as_written: bool = False) -> None:
        """`as_written` fuses nothing, so that quantized layers run in float arithmetic."""
        self.threads = threads or min(devices.usable_cores(), psutil.cpu_count(False) or 1)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        # Two models are timed in turns, and the idle one's threads must not take the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if as_written:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        self._shapes = {
            port.name: [size if isinstance(size, int) else None for size in port.shape]
            for port in self._session.get_inputs()
        }
        self._output_names = [port.name for port in self._session.get_outputs()]
        self._past: Inputs = {}

    def adapt(self, inputs: Inputs) -> Inputs:
        return ports.feed(self._shapes, inputs)

    def infer(self, adapted: Inputs) -> Outputs:
        outputs = self._session.run(None, adapted)
        self._past = ports.past_from(self._output_names, outputs)
        return ports.without_cache(self._output_names, outputs)

    def extend(self, inputs: Inputs) -> Outputs:
        return self.infer(self.adapt(inputs) | self._past)

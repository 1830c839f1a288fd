"""Measures what `export.cpu=this` would gain, on a stand-in with the same operations."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from runner.measure.latency import mean_of_medians, timings_ms
from runner.plugins import Inputs
from runner.quantization.algorithm import Int8Algorithm, Switches
from runner.quantization.convolutions import linears_to_convolutions
from runner.records.result import Metrics
from runner.runtime.early_exit import is_cascade
from runner.runtime.openvino import Runtime, read_ir

if TYPE_CHECKING:
    from runner.job import Job

SHARE_OF_SECONDS = 0.2  # of benchmark.seconds, on top of them
TYPICAL_LIMIT = np.float32(8)  # of a query or a key. Only the stand-in's speed counts


def time_for_this_cpu(job: "Job", batches: Sequence[Inputs]) -> Metrics:
    """Returns nothing unless the model has int8 activations, and is made for any CPU."""
    algorithms = job.plan.algorithms.values()
    int8 = next((one.settings for one in algorithms if isinstance(one, Int8Algorithm)), None)
    if int8 is None or not int8.is_for_any_cpu or job.config.runtime.device != "CPU":
        return {}
    if is_cascade(stand_in := read_ir(job.ir_folder)):
        return {}
    if not _tune(stand_in, int8.switches(), int8.for_cpu("this").switches()):
        return {"this_cpu_speedup": 1.0}
    models = {"any": read_ir(job.ir_folder), "this": stand_in}
    runtimes = {name: Runtime(model, job.config.runtime) for name, model in models.items()}
    seconds = SHARE_OF_SECONDS * job.config.benchmark.seconds
    timed = timings_ms(runtimes, dict.fromkeys(runtimes, batches), seconds, job.reporter)
    return {"this_cpu_speedup": mean_of_medians(timed["any"]) / mean_of_medians(timed["this"])}


def _tune(model: ov.Model, now: Switches, tuned: Switches) -> bool:
    """Returns whether anything changed. 7-bit and 8-bit weights run equally fast."""
    changes = 0
    if tuned.linear_as_convolution and not now.linear_as_convolution:
        changes += linears_to_convolutions(model)
    if now.float_attention and not tuned.float_attention:
        changes += _quantize_queries_and_keys(model)
    return changes > 0


def _quantize_queries_and_keys(model: ov.Model) -> int:
    attentions = [op for op in model.get_ops() if op.get_type_name() == "ScaledDotProductAttention"]
    for softmax in (op for op in model.get_ops() if op.get_type_name().lower() == "softmax"):
        scores = softmax.input_value(0).get_node()
        while scores.get_type_name() in ("Add", "Multiply", "Divide", "Reshape"):
            scores = scores.input_value(0).get_node()
        if scores.get_type_name() == "MatMul":  # an attention that is not fused
            attentions.append(scores)
    limits = [-TYPICAL_LIMIT, TYPICAL_LIMIT * np.float32(127 / 128)] * 2
    for attention in attentions:
        for port in attention.inputs()[:2]:
            quantized = ops.fake_quantize(port.get_source_output(), *limits, 256)
            port.replace_source_output(quantized.output(0))
    return len(attentions)

"""Joins a first stage and a second in one IR, by OpenVINO's `If`."""

from collections.abc import Mapping

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from runner.algorithms.cascade.first_stage import FirstStage, inlined
from runner.lookup import graph
from runner.lookup.graph import FIRST_AXIS, MASK, TOKEN_AXIS, integers
from runner.runtime.early_exit import EARLY

MARGIN = "margin"
LENGTH_STEP = 4  # the rows that go on keep a multiple of this many tokens, for fewer shapes


def alone(first: FirstStage, second: ov.Model) -> ov.Model:
    """Returns a model that gives the first stage's `logits`, and each row's `MARGIN`."""
    inputs = graph.inputs_like(second)
    logits, margins = first.logits_and_margins(inputs)
    return graph.as_model({"logits": logits.output(0), MARGIN: margins.output(0)}, inputs)


def join(first: FirstStage, second: ov.Model, threshold: float) -> ov.Model:
    inputs = graph.inputs_like(second)
    logits, margins = first.logits_and_margins(inputs)
    is_early = ops.greater_equal(margins, np.float32(threshold))
    branch = ops.if_op(ops.reduce_logical_and(is_early, FIRST_AXIS).output(0))

    kept = ops.parameter(logits.get_output_partial_shape(0), ov.Type.f32)
    all_early = ov.Model([ops.result(kept)], [kept], "all_early")
    some_late = _for_late_rows(second, logits)
    branch.set_then_body(all_early)
    branch.set_else_body(some_late)
    branch.set_input(logits.output(0), kept, some_late.get_parameters()[0])
    passed = [is_early, *inputs.values()]
    for value, parameter in zip(passed, some_late.get_parameters()[1:], strict=True):
        branch.set_input(value.output(0), None, parameter)
    joined = branch.set_output(all_early.get_results()[0], some_late.get_results()[0])
    outputs = {"logits": joined, EARLY: is_early.output(0)}
    return graph.as_model(outputs, inputs, looks_rows_up=first.looks_rows_up)


def _for_late_rows(second: ov.Model, early_logits: ov.Node) -> ov.Model:
    """Returns a body that takes the early logits, who is early, and then the model's inputs."""
    logits = ops.parameter(early_logits.get_output_partial_shape(0), ov.Type.f32)
    is_early = ops.parameter([-1], ov.Type.boolean)
    rows = ops.reshape(ops.non_zero(ops.logical_not(is_early), "i32"), integers(-1), False)
    whole = {
        port.get_any_name(): ops.parameter(port.get_partial_shape(), port.get_element_type())
        for port in second.inputs
    }
    late = {name: ops.gather(value, rows, FIRST_AXIS) for name, value in whole.items()}
    if MASK in late:
        late = _without_padding(late)
    merged = ops.scatter_update(logits, rows, inlined(second, late), FIRST_AXIS)
    return ov.Model([ops.result(merged)], [logits, is_early, *whole.values()], "some_late")


def _without_padding(inputs: Mapping[str, ov.Node]) -> dict[str, ov.Node]:
    """Cuts off the padding that only the rows which were answered early needed."""
    is_used = ops.convert(ops.reduce_max(inputs[MASK], FIRST_AXIS), ov.Type.i32)
    used_later = ops.cum_sum(is_used, FIRST_AXIS, reverse=True)
    length = ops.reduce_sum(ops.minimum(used_later, np.int32(1)), FIRST_AXIS, keep_dims=True)
    steps = ops.ceiling(ops.divide(ops.convert(length, ov.Type.f32), np.float32(LENGTH_STEP)))
    rounded = ops.multiply(ops.convert(steps, ov.Type.i32), np.int32(LENGTH_STEP))
    end = ops.maximum(rounded, length)
    start, step, axes = integers(0), integers(1), integers(TOKEN_AXIS.item())
    return {name: ops.slice(value, start, end, step, axes) for name, value in inputs.items()}

"""The look-up student as OpenVINO operations. Its tables are int8, also in memory."""

from collections.abc import Mapping

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from runner.lookup.network import TINY, to_int8
from runner.lookup.rows import IDS
from runner.lookup.student import Student
from runner.runtime.early_exit import LOOKS_ROWS_UP

MASK = "attention_mask"
FIRST_AXIS, TOKEN_AXIS, LAST_AXIS = np.int32(0), np.int32(1), np.int32(-1)


def inputs_like(model: ov.Model) -> dict[str, ov.Node]:
    """Returns new parameters with the names, shapes and types of the model's."""
    inputs = {}
    for port in model.inputs:
        name = port.get_any_name()
        inputs[name] = ops.parameter(port.get_partial_shape(), port.get_element_type(), name=name)
        inputs[name].output(0).get_tensor().set_names(port.get_names())
    return inputs


def as_model(
    outputs: Mapping[str, ov.Output], inputs: Mapping[str, ov.Node], *, looks_rows_up: bool = True
) -> ov.Model:
    model = ov.Model([ops.result(value) for value in outputs.values()], list(inputs.values()))
    for port, name in zip(model.outputs, outputs, strict=True):
        port.get_tensor().set_names({name})
    if looks_rows_up:
        model.set_rt_info("true", LOOKS_ROWS_UP)
    return model


def numbered_tokens(inputs: Mapping[str, ov.Node]) -> ov.Node:
    """Returns each token's id plus 1, and 0 for padding. `look_up` gives zeros for padding."""
    numbers = ops.add(ops.convert(inputs[IDS], ov.Type.i32), np.int32(1))
    if MASK not in inputs:
        return numbers
    return ops.multiply(numbers, ops.convert(inputs[MASK], ov.Type.i32))


def look_up(table: np.ndarray, numbers: ov.Node) -> ov.Node:
    """`numbers` count the table's rows from 1, and 0 stands for a row of zeros."""
    padded = np.concatenate([np.zeros_like(table[:1]), table])
    return ops.gather(ops.constant(padded), numbers, FIRST_AXIS)


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int32)


def student_logits(student: Student, tokens: ov.Node) -> ov.Node:
    """Takes `numbered_tokens`. On one short row, the time goes by the number of operations."""
    network = student.network
    values = {name: value.numpy() for name, value in network.state_dict().items()}
    table, table_scales = to_int8(values["table"])
    bigrams, bigram_scales = to_int8(values["bigrams"])
    # The first layer's weights take in the tables' scales.
    scales = np.concatenate([table_scales, table_scales, bigram_scales])
    if network.texts == 2:
        scales = np.concatenate([scales, scales, scales, scales**2])
    values["hidden.weight"] = values["hidden.weight"] * scales

    all_entries = look_up(network.entry_of + 1, tokens)
    firsts = look_up(network.as_first, all_entries)
    before = ops.pad(firsts, integers(0, 1), integers(0, -1), "constant")
    all_buckets = ops.add(before, look_up(network.as_second + 1, all_entries))
    is_real = ops.minimum(tokens, np.int32(1))

    def pooled(entries: ov.Node, is_in_text: ov.Node) -> ov.Node:
        vectors = ops.convert(look_up(table, entries), ov.Type.f32)
        weights = look_up(np.exp(values["log_weights"]), entries)
        total = ops.add(_sum(weights), np.float32(TINY))
        mean = ops.divide(_sum(ops.multiply(vectors, weights)), total)
        peaks = ops.relu(ops.reduce_max(vectors, TOKEN_AXIS))
        pairs = ops.convert(look_up(bigrams, ops.multiply(all_buckets, is_in_text)), ov.Type.f32)
        count = ops.convert(ops.reduce_sum(is_in_text, TOKEN_AXIS, keep_dims=True), ov.Type.f32)
        root = ops.sqrt(ops.add(count, np.float32(TINY)))
        return ops.concat([mean, peaks, ops.divide(_sum(pairs), root)], 1)

    if network.texts == 1:
        features = pooled(all_entries, is_real)
    else:
        is_separator = np.arange(network.vocabulary.size) == network.vocabulary.separator
        separators = look_up(is_separator.astype(np.int32), tokens)
        passed = ops.cum_sum(separators, TOKEN_AXIS, exclusive=True)
        is_second = ops.minimum(passed, is_real)
        is_first = ops.subtract(is_real, is_second)
        first = pooled(ops.multiply(all_entries, is_first), is_first)
        second = pooled(ops.multiply(all_entries, is_second), is_second)
        apart, together = ops.abs(ops.subtract(first, second)), ops.multiply(first, second)
        features = ops.concat([first, second, apart, together], 1)

    def linear(given: ov.Node, name: str) -> ov.Node:
        product = ops.matmul(given, values[f"{name}.weight"], False, True)
        return ops.add(product, values[f"{name}.bias"][None])

    return linear(ops.relu(linear(features, "hidden")), "output")


def _sum(values: ov.Node) -> ov.Node:
    return ops.reduce_sum(values, TOKEN_AXIS)

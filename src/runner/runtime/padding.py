"""Pads short single rows inside the IR, so that most calls have the shape of the last one.

At each change of shape OpenVINO plans every operation again. On a small model and a short row
that takes as long as the arithmetic.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import openvino as ov
from openvino import opset13 as ops

LONGEST = 64  # tokens. Past this the arithmetic outweighs the planning
MIN_LENGTH = "runner_min_length"  # the name of the constant in the IR
TOKEN_AXIS = 1
# In these encoders, masked padding at the end changes no other token's output.
PADDABLE_TYPES = (
    *("bert", "camembert", "deberta-v2", "distilbert", "electra", "modernbert", "mpnet"),
    *("roberta", "xlm-roberta"),
)
RESERVED_POSITIONS = 2  # RoBERTa and MPNet count positions from 2


def longest_padding(config: Mapping[str, Any]) -> int:
    """Returns the length up to which a model with this config.json may be padded, or 0."""
    return min(LONGEST, longest_row(config))


def longest_row(config: Mapping[str, Any]) -> int:
    """Returns the tokens that the model has positions for, or 0 if padding would change it."""
    if config.get("model_type") not in PADDABLE_TYPES or config.get("is_decoder"):
        return 0
    return int(config.get("max_position_embeddings", 512) - RESERVED_POSITIONS)


def for_one_row(model: ov.Model, length: int) -> ov.Model:
    """Returns a copy with static shapes, which shares the weights and pads no further."""
    copy = model.clone()
    for op in copy.get_ops():
        if op.get_friendly_name() == MIN_LENGTH:
            op.output(0).replace(ops.constant(np.array([0])).output(0))
    copy.reshape({port.get_any_name(): [1, length] for port in copy.inputs})
    return copy


def outputs_by_token(model: ov.Model) -> list[bool]:
    """Returns, for each output, whether it has a value for each token."""
    short, long = (for_one_row(model, length).outputs for length in (5, 6))
    pairs = zip(short, long, strict=True)
    return [one.get_partial_shape() != other.get_partial_shape() for one, other in pairs]


def pad_single_rows(model: ov.Model, length: int) -> None:
    """Rewrites the IR in place. Its outputs keep their shapes, and batches are not padded."""
    by_token, inputs = outputs_by_token(model), [port.output(0) for port in model.get_parameters()]
    consumers = [value.get_target_inputs() for value in inputs]
    zero, one = np.array([0]), np.array([1])
    rows, tokens = (ops.gather(ops.shape_of(inputs[0]), axis, zero) for axis in (zero, one))
    wanted = ops.constant(np.array([length]), name=MIN_LENGTH)
    missing = ops.maximum(ops.subtract(wanted, tokens), zero)
    ends = ops.concat([zero, ops.select(ops.equal(rows, one), missing, zero)], 0)
    for value, ports in zip(inputs, consumers, strict=True):
        padded = ops.pad(value, np.array([0, 0]), ends, "constant")
        for port in ports:
            port.replace_source_output(padded.output(0))
    for result, has_tokens in zip(model.get_results(), by_token, strict=True):
        if has_tokens:
            whole, names = result.input_value(0), result.output(0).get_names()
            cut = ops.slice(whole, zero, tokens, one, np.array([TOKEN_AXIS])).output(0)
            result.input(0).replace_source_output(cut)
            whole.get_tensor().set_names(set())
            result.output(0).get_tensor().set_names(names)
    model.validate_nodes_and_infer_types()

"""Replaces the traced attention mask, which takes some 30 operations to build, with a plain one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import openvino as ov
from openvino import opset13 as ops

# In these encoders every token attends to all others but the padding.
PLAIN_TYPES = ("bert", "distilbert", "electra", "roberta", "xlm-roberta")
MASKED = 1e4  # subtracted from a padded token's score. It fits f16, which some devices use
MASK_PORT = 3


def masks_only_padding(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") in PLAIN_TYPES and not config.get("is_decoder")


def simplify_mask(model: ov.Model) -> bool:
    """Rewrites the IR of a model that `masks_only_padding`, and returns whether it did."""
    given = [port for port in model.inputs if "attention_mask" in port.get_names()]
    attentions = [
        op
        for op in model.get_ops()
        if op.get_type_name() == "ScaledDotProductAttention" and op.get_input_size() > MASK_PORT
    ]
    # Merged tokens have a mask of their own, with the logarithm of each one's size.
    merges_tokens = any(op.get_type_name() == "Log" for op in model.get_ops())
    if merges_tokens or not (given and attentions):
        return False
    is_padding = ops.subtract(np.float32(1), ops.convert(given[0], ov.Type.f32))
    mask = ops.unsqueeze(ops.multiply(is_padding, np.float32(-MASKED)), np.array([1, 2]))
    for op in attentions:
        op.input(MASK_PORT).replace_source_output(mask.output(0))
    model.validate_nodes_and_infer_types()
    return True

"""Tells which rows a cascade's first stage answers, without running its second."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import openvino as ov

from runner.config import RuntimeConfig
from runner.data.batching import Batches
from runner.plugins import Example
from runner.runtime.openvino import Runtime

if TYPE_CHECKING:
    from runner.runtime.predictor import Predictor

EARLY = "answered_early"  # a cascade's second output
EXPECTED_SHARE = ["runner", "early_share"]  # in its rt_info
LOOKS_ROWS_UP = ["runner", "looks_rows_up"]  # in that of a look-up student, or of its cascade
BATCH_SIZE = 64


def is_cascade(model: ov.Model) -> bool:
    return any(EARLY in port.get_names() for port in model.outputs)


def expected_share(model: ov.Model) -> float | None:
    """Returns the share that a cascade answered early when its threshold was chosen."""
    has_it = model.has_rt_info(EXPECTED_SHARE)
    return float(model.get_rt_info(EXPECTED_SHARE).astype(str)) if has_it else None


def answered_early(
    model: ov.Model, predictor: "Predictor", examples: Sequence[Example], settings: RuntimeConfig
) -> np.ndarray | None:
    """Returns a flag for each row, or None if the model is no cascade."""
    if not is_cascade(model):
        return None
    runtime = Runtime(ov.Model([model.output(EARLY).get_node()], model.get_parameters()), settings)
    batches = Batches(predictor, examples, BATCH_SIZE)
    return batches.in_order(runtime.outputs(batch)[EARLY] for batch in batches)

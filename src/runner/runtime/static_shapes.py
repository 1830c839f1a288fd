"""Runs short single rows on copies of a model that are compiled for fixed lengths."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import openvino as ov

from runner.config import RuntimeConfig
from runner.plugins import Inputs
from runner.runtime.openvino import Runtime
from runner.runtime.padding import for_one_row, longest_padding, outputs_by_token

STEP = 8  # tokens between two compiled lengths
MOST_BYTES = 512e6  # of the copies' weights together. A larger model gains little from them


def static_lengths(model: ov.Model, config: Mapping[str, Any], settings: RuntimeConfig) -> range:
    """Returns the lengths to compile for, or none if static shapes do not suit this model."""
    lengths = range(STEP, longest_padding(config) + 1, STEP)
    takes_mask = any("attention_mask" in port.get_names() for port in model.inputs)
    if not (lengths and takes_mask and model.is_dynamic() and settings.device == "CPU"):
        return range(0)
    sizes = [op.get_byte_size() for op in model.get_ops() if op.get_type_name() == "Constant"]
    copied = sum(sizes) - max(sizes)  # the copies share the table of tokens
    try:
        is_pooled = len(set(outputs_by_token(model))) > 1
    except RuntimeError:  # someone else's export may have a length built in
        return range(0)
    return range(0) if is_pooled or copied * len(lengths) > MOST_BYTES else lengths


class StaticRuntime(Runtime):
    """Pads a single row to the next of `lengths`. Other inputs run on the dynamic model."""

    def __init__(self, model: ov.Model, settings: RuntimeConfig) -> None:
        super().__init__(model, settings)
        self._model, self._settings = model, settings
        self._copies: dict[int, Runtime] = {}
        self._by_token = False

    def compile_for(self, lengths: Sequence[int]) -> None:
        """Takes about a second for each length."""
        for length in lengths:
            self._copies[length] = Runtime(for_one_row(self._model, length), self._settings)
        self._by_token = bool(lengths) and all(outputs_by_token(self._model))

    def infer(self, adapted: Inputs) -> np.ndarray:
        if self._copies and len(mask := adapted["attention_mask"]) == 1:
            missing = -mask.size % STEP
            if copy := self._copies.get(mask.size + missing):
                found = copy.infer({name: _padded(one, missing) for name, one in adapted.items()})
                return found[:, : mask.size] if self._by_token else found
        return super().infer(adapted)


def _padded(row: np.ndarray, missing: int) -> np.ndarray:
    return np.concatenate([row, np.zeros((1, missing), row.dtype)], 1)

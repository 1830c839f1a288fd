"""Runs short single rows on copies of a model that are compiled for fixed lengths."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import openvino as ov
import psutil

from runner.config import RuntimeConfig
from runner.core.memory import release_freed_memory
from runner.plugins import Inputs, Outputs
from runner.runtime.early_exit import is_cascade
from runner.runtime.few_shapes import COARSE, FINE
from runner.runtime.openvino import Runtime
from runner.runtime.padding import for_one_row, longest_padding, longest_row, outputs_by_token

STEP = 8  # tokens between two compiled lengths, if memory allows
STEPS = (STEP, 2 * STEP, 4 * STEP)
MOST_BYTES = 512e6  # of a served model, with its tokenizer and its copies
PROBES, ROUNDING = 8, 1e-4  # rows, and the share of the largest output by which f32 may differ
KERNEL_BYTES = 110e6  # that the dynamic model gathers for its shapes
TOKENIZER_BYTES = 1200  # for each token of the vocabulary, as XLM-RoBERTa's takes


def static_lengths(model: ov.Model, config: Mapping[str, Any], settings: RuntimeConfig) -> range:
    """Returns the lengths to compile for, or none if static shapes do not suit this model."""
    # The rows that a cascade sends on have no fixed shape, and each copy would hold both stages.
    if is_cascade(model) or not takes_padding(model, config) or settings.device != "CPU":
        return range(0)
    longest = longest_padding(config)
    sizes = [op.get_byte_size() for op in model.get_ops() if op.get_type_name() == "Constant"]
    # The dynamic model and its copies share the table of tokens.
    room = MOST_BYTES - KERNEL_BYTES - max(sizes) - _tokenizer_bytes(config)
    weights = sum(sizes) - max(sizes)
    if (1 + longest // STEPS[-1]) * weights > room:  # which spares a large model the trial
        return range(0)
    copy_bytes = max(_memory_of_a_copy(model, settings, longest), weights)
    for step in STEPS:
        lengths = range(step, longest + 1, step)
        if (1 + len(lengths)) * copy_bytes <= room:
            return lengths
    return range(0)


def _tokenizer_bytes(config: Mapping[str, Any]) -> int:
    return TOKENIZER_BYTES * int(config.get("vocab_size", 0))


def takes_padding(model: ov.Model, config: Mapping[str, Any]) -> bool:
    takes_mask = any("attention_mask" in port.get_names() for port in model.inputs)
    if not (longest_padding(config) >= STEP and takes_mask and model.is_dynamic()):
        return False
    try:
        return len(set(outputs_by_token(model))) == 1  # or it pools some of them
    except RuntimeError:  # someone else's export may have a length built in
        return False


def _memory_of_a_copy(model: ov.Model, settings: RuntimeConfig, length: int) -> int:
    """The file does not tell: OpenVINO repacks weights, and may unpack them to f32."""
    release_freed_memory()
    before = psutil.Process().memory_info().rss
    copy = Runtime(for_one_row(model, length), settings)
    ones = np.ones((1, length), np.int64)
    copy.outputs({"input_ids": ones, "attention_mask": ones})
    release_freed_memory()
    after = psutil.Process().memory_info().rss
    del copy
    release_freed_memory()
    # What is not freed again is shared, such as the file's pages and the runtime's own code.
    return after - max(before, psutil.Process().memory_info().rss)


class StaticRuntime(Runtime):
    """Pads a single row to the next of `lengths`. Other inputs run on the dynamic model."""

    def __init__(self, model: ov.Model, settings: RuntimeConfig) -> None:
        super().__init__(model, settings)
        self._model, self._settings = model, settings
        self._copies: dict[int, Runtime] = {}
        self.shapes = FINE
        self._dynamic_limit = 0
        self._by_token = False

    def compile_for(self, lengths: Sequence[int]) -> None:
        """Takes about a second for each length."""
        for length in lengths:
            self._copies[length] = Runtime(for_one_row(self._model, length), self._settings)
        if lengths:
            self._by_token = all(outputs_by_token(self._model))

    def equals_its_copy(self, length: int, vocabulary: int) -> bool:
        """For a static shape OpenVINO fuses other operations, and int8 or bf16 magnify that."""
        copy = Runtime(for_one_row(self._model, length), self._settings)
        for ids in np.random.default_rng(0).integers(vocabulary, size=(PROBES, 1, length)):
            inputs = self.adapt({"input_ids": ids, "attention_mask": np.ones_like(ids)})
            pairs = zip(super().infer(inputs).values(), copy.infer(inputs).values(), strict=True)
            for dynamic, static in pairs:
                if np.abs(dynamic - static).max() > ROUNDING * np.abs(dynamic).max():
                    return False
        return True

    def keep_to_few_lengths(self, config: Mapping[str, Any]) -> None:
        """Also pads what runs on the dynamic model, so that its memory levels off."""
        if takes_padding(self._model, config):
            self._dynamic_limit = longest_row(config)
            self.shapes = COARSE if _tokenizer_bytes(config) > MOST_BYTES / 2 else FINE
            self._by_token = all(outputs_by_token(self._model))

    @property
    def pads_rows(self) -> bool:
        """Whether `keep_to_few_lengths` found that padding changes no row's outputs."""
        return bool(self._dynamic_limit)

    def infer(self, adapted: Inputs) -> Outputs:
        if not (self._copies or self._dynamic_limit):
            return super().infer(adapted)
        rows, length = adapted["attention_mask"].shape
        fitting = [compiled for compiled in self._copies if compiled >= length and rows == 1]
        usual_length = self.shapes.padded_length(rows, length) or length
        dynamic_length = max(min(usual_length, self._dynamic_limit), length)
        whole = min(fitting, default=dynamic_length)
        padded = {name: _padded(values, whole - length) for name, values in adapted.items()}
        outputs = self._copies[whole].infer(padded) if fitting else super().infer(padded)
        if not self._by_token:
            return outputs
        return {name: output[:, :length] for name, output in outputs.items()}


def open_for_serving(
    config: Mapping[str, Any],
    model: ov.Model,
    settings: RuntimeConfig,
    *,
    only_if_equal: bool = False,
) -> StaticRuntime:
    """`config` is the model's config.json. `only_if_equal` forgoes copies that round otherwise."""
    engine, lengths = StaticRuntime(model, settings), static_lengths(model, config, settings)
    if lengths and (not only_if_equal or engine.equals_its_copy(lengths[-1], config["vocab_size"])):
        engine.compile_for(lengths)
    engine.keep_to_few_lengths(config)
    return engine


def _padded(values: np.ndarray, missing: int) -> np.ndarray:
    return np.concatenate([values, np.zeros((len(values), missing), values.dtype)], 1)

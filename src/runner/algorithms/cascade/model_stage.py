"""The model of an earlier job as the first stage, such as a student that loses too much alone."""

from collections.abc import Mapping, Sequence

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from runner.algorithms.cascade.earlier_model import check_rows_set_aside
from runner.algorithms.cascade.first_stage import FirstStage, inlined, margins_of
from runner.lookup.certainty import are_independent
from runner.lookup.rows import IDS
from runner.plugins import Assembly, Example
from runner.records.result import Result
from runner.runtime.openvino import EXACT, Runtime, read_ir

SEGMENTS = "token_type_ids"


class ModelStage(FirstStage):
    def __init__(self, earlier: Result, assembly: Assembly) -> None:
        check_rows_set_aside(earlier, assembly)
        self._model, self._predictor = read_ir(earlier.model_folder), assembly.task_model.predictor
        baseline = assembly.baseline_logits(assembly.set_aside.rows[:1])
        self._are_independent = are_independent(assembly.task_model.task, baseline)
        self.parameters = int(earlier.metrics["parameters"])
        kinds = {op.get_type_name() for op in self._model.get_ops()}
        self.rounds_activations = "FakeQuantize" in kinds

    def logits_and_margins(self, inputs: Mapping[str, ov.Node]) -> tuple[ov.Node, ov.Node]:
        # A second stage such as DistilBERT takes no segments, and one text has only the first.
        one_segment = ops.subtract(inputs[IDS], inputs[IDS])
        output = inlined(self._model, {SEGMENTS: one_segment, **inputs})
        logits = ops.convert(output, ov.Type.f32)
        return logits, margins_of(logits, are_independent=self._are_independent)

    def expected_logits(self, examples: Sequence[Example]) -> np.ndarray:
        return Runtime(self._model, EXACT).outputs(self._predictor.collate(examples))["logits"]

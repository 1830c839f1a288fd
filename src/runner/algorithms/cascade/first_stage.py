"""What a cascade needs of its first stage."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from runner.plugins import Example


class FirstStage(ABC):
    parameters: int
    looks_rows_up = False
    rounds_activations = False

    @abstractmethod
    def logits_and_margins(self, inputs: Mapping[str, ov.Node]) -> tuple[ov.Node, ov.Node]:
        """Builds it on these inputs. A row with a negative margin must go on."""

    @abstractmethod
    def expected_logits(self, examples: Sequence[Example]) -> np.ndarray:
        """Runs it by itself, to check the joined file against."""

    def rows_that_go_on(self, like: Example) -> list[Example]:
        """Returns made-up rows that take the second branch whatever the threshold."""
        return []


def margins_of(logits: ov.Node, *, are_independent: bool) -> ov.Node:
    if are_independent:
        return ops.reduce_min(ops.abs(logits), np.int32(1))
    best = ops.topk(logits, np.int32(2), 1, "max", "value").output(0)
    return ops.reduce_sum(ops.multiply(best, np.array([[1, -1]], np.float32)), np.int32(1))


def inlined(model: ov.Model, inputs: Mapping[str, ov.Node]) -> ov.Output:
    """Returns the first output of a copy of the model, which takes these inputs for its own."""
    copy = model.clone()
    for port in copy.inputs:
        for consumer in port.get_target_inputs():
            consumer.replace_source_output(inputs[port.get_any_name()].output(0))
    output = copy.get_results()[0].input_value(0)
    output.get_tensor().set_names(set())
    return output

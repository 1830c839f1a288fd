"""A look-up student as the first stage. It passes unfamiliar text on."""

from collections.abc import Mapping, Sequence

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from runner.algorithms.cascade.first_stage import FirstStage, margins_of
from runner.lookup import graph
from runner.lookup.graph import LAST_AXIS, TOKEN_AXIS
from runner.lookup.rows import IDS, with_places
from runner.lookup.student import Student
from runner.plugins import Example

NEVER = np.float32(-1)  # the margin of a row that must go on, since no threshold is negative


class LookupStage(FirstStage):
    looks_rows_up = True

    def __init__(self, student: Student, unfamiliar_share: float) -> None:
        self._student, self._unfamiliar_share = student, unfamiliar_share
        self.parameters = student.parameters

    def logits_and_margins(self, inputs: Mapping[str, ov.Node]) -> tuple[ov.Node, ov.Node]:
        student, tokens = self._student, graph.numbered_tokens(inputs)
        logits = graph.student_logits(student, tokens)
        margins = margins_of(logits, are_independent=student.is_independent)
        vocabulary = student.network.vocabulary
        costs, limits = student.familiarity.tests(vocabulary, self._unfamiliar_share)
        sums = ops.reduce_sum(graph.look_up(costs, tokens), TOKEN_AXIS)
        is_familiar = ops.reduce_logical_and(ops.less_equal(sums, limits[None]), LAST_AXIS)
        return logits, ops.select(is_familiar, margins, NEVER)

    def expected_logits(self, examples: Sequence[Example]) -> np.ndarray:
        return self._student.network.logits(examples)

    def rows_that_go_on(self, like: Example) -> list[Example]:
        """A row with no text is unfamiliar."""
        text = self._student.network.vocabulary.ordinary(like.features[IDS])
        return [with_places(like, set(range(like.length)) - set(text) or range(like.length))]

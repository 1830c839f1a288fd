"""Delivers a classifier with no attention, which learns from the baseline."""

from typing import TYPE_CHECKING

from runner.config import Config
from runner.core.errors import UserError
from runner.lookup.algorithm import LookupAlgorithm, LookupSettings
from runner.plugins import Assembly, Measurement
from runner.records.facts import Facts
from runner.records.result import Metrics, Result

if TYPE_CHECKING:
    from runner.measure.parity import Gap

SCALING_SHARE, MOST_SCALING_ROWS = 0.05, 500  # set aside, to match the baseline's scores on


class LookupStudent(LookupAlgorithm):
    Settings = LookupSettings
    settings: LookupSettings
    backends = ("openvino",)
    _parameters = 0

    def check(self, config: Config) -> None:
        super().check(config)
        if len(config.algorithm) > 1:
            raise UserError(
                "lookup_student replaces the whole model, so list no other algorithm with it. To "
                "keep a compressed model for the hard rows, list cascade in its place."
            )

    def rows_to_set_aside(self, count: int) -> int:
        return min(max(round(SCALING_SHARE * count), 2), MOST_SCALING_ROWS)

    def assemble(self, assembly: Assembly) -> list["Gap"]:
        from runner.lookup import graph
        from runner.lookup.student import fit_student
        from runner.measure.parity import Gap
        from runner.runtime.openvino import read_ir, save_ir

        student = fit_student(assembly, self.settings)
        inputs = graph.inputs_like(read_ir(assembly.folder))
        logits = graph.student_logits(student, graph.numbered_tokens(inputs)).output(0)
        save_ir(graph.as_model({"logits": logits}, inputs), assembly.folder)
        self._parameters = student.parameters
        learned = int((student.familiarity.counts > 0).sum())
        assembly.reporter.facts(Facts(learned_tokens=learned, min_length=None))
        rows = assembly.probe_rows(assembly.set_aside.rows)
        return [Gap.between([student.network.logits(rows)], [assembly.exact_logits(rows)])]

    def measure(self, measurement: Measurement) -> Metrics:
        return {"parameters": self._parameters}

    def notes(self, result: Result) -> list[str]:
        return [
            f"This model looks up tokens and bigrams, and has no attention. It learned "
            f"{result.facts.learned_tokens:,} tokens from the training rows, and also answers text "
            "that is unlike them. algorithm=cascade_int8 passes such text on to a transformer."
        ]

    def advice(self, result: Result, config: Config, budget: float) -> str | None:
        return (
            f"try algorithm=cascade_int8 algorithm.max_drop={budget:g}, which passes the doubtful "
            "rows on to the int8 model, or give more texts in data.unlabelled."
        )

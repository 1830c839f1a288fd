"""One IR in which a quick first stage answers the easy rows, and the compressed model the rest."""

from typing import TYPE_CHECKING, Any

from runner.algorithms.cascade.settings import CascadeSettings, drop_limits
from runner.algorithms.cascade.wording import FLOAT_ACTIVATIONS, promise
from runner.config import Config
from runner.core.errors import UserError
from runner.core.files import short_name
from runner.lookup.algorithm import LookupAlgorithm
from runner.plugins import Assembly, Measurement, Pace, Preview, Task
from runner.records.facts import CascadeFacts, Facts
from runner.records.result import Metrics, Result

if TYPE_CHECKING:
    import openvino as ov

    from runner.algorithms.cascade.first_stage import FirstStage
    from runner.measure.parity import Gap

MOST_SET_ASIDE = 0.3  # of the training rows
# int8 activations and 7-bit weights alone change up to this share of a classifier's answers.
CHANGED_BY_INT8 = 0.02
JOINING_SECONDS = 20


class Cascade(LookupAlgorithm):
    Settings = CascadeSettings
    settings: CascadeSettings
    backends = ("openvino", "torch")  # another form would hold the second stage alone
    claims = ("max_drop",)
    advice_precedence = 10
    paths = ("first_stage",)
    _facts: CascadeFacts
    _earlier: Result | None = None  # the job whose model is the first stage

    def check(self, config: Config) -> None:
        super().check(config)
        if config.benchmark.sequence_length:
            raise UserError(
                "A cascade's speed depends on what its rows say, so it is timed on real ones. Say "
                "benchmark.sequence_length=null."
            )

    def seconds(self, pace: Pace) -> float:
        return JOINING_SECONDS if self.settings.first_stage else super().seconds(pace)

    def inspect(self, preview: Preview) -> None:
        from runner.algorithms.cascade.earlier_model import open_earlier_job

        super().inspect(preview)
        if folder := self.settings.first_stage:
            self._earlier = open_earlier_job(folder, preview)

    def substitutes(self, config: Config, task: Task) -> dict[str, tuple[str, dict[str, Any]]]:
        """With labels, int8's changed answers gain about as much as they lose, so it stays."""
        is_tight = min(drop_limits(config, self.settings).values()) <= CHANGED_BY_INT8
        if task.is_labelled or not (is_tight and self.settings.float_activations):
            return {}
        if task.target_source:  # the budget is measured from the int8 model itself
            return {}
        return {"quantization": ("weight_compression", {"mode": "int8_asym"})}

    def rows_to_set_aside(self, count: int) -> int:
        return min(round(MOST_SET_ASIDE * count), self.settings.threshold_rows)

    def optimize_ir(self, ir: "ov.Model") -> bool:
        """The second stage gets the rewrites of a pruned classifier, which change no logit."""
        from runner.pruning.class_token import keep_only_the_class_token
        from runner.pruning.smoothed_norms import fold_scales_into_norms

        return keep_only_the_class_token(ir) | fold_scales_into_norms(ir)

    def assemble(self, assembly: Assembly) -> list["Gap"]:
        from runner.algorithms.cascade.building import build

        self._facts, gaps = build(assembly, self._first_stage(assembly), self.settings)
        if self._earlier:
            self._facts.first_stage = self._earlier.facts.student or "the same checkpoint"
        assembly.reporter.facts(Facts(cascade=self._facts))
        if not self._facts.chosen:
            assembly.reporter.warn(promise(self._facts)[0], "first_stage_left_out")
        elif not self._facts.is_promised:
            assembly.reporter.warn(promise(self._facts)[0], "budget_not_promised")
        return gaps

    def _first_stage(self, assembly: Assembly) -> "FirstStage":
        from runner.algorithms.cascade.lookup_stage import LookupStage
        from runner.algorithms.cascade.model_stage import ModelStage
        from runner.lookup.student import fit_student

        if self._earlier:
            return ModelStage(self._earlier, assembly)
        return LookupStage(fit_student(assembly, self.settings), self.settings.unfamiliar_share)

    def measure(self, measurement: Measurement) -> Metrics:
        facts, metrics = self._facts, measurement.metrics
        if not facts.chosen:
            return {"early_share": 0.0}
        if facts.reference == "baseline" and (drop := metrics["quality_drop"]) > facts.budget:
            measurement.reporter.warn(
                f"The cascade loses {drop:.4f} on the evaluation rows, and its budget is "
                f"{facts.budget}. That happens by chance, and where those rows are unlike the "
                "training rows. Lower algorithm.max_drop, or raise algorithm.confidence.",
                "tuning_drop_exceeded",
            )
        return {"parameters": metrics["parameters"] + facts.parameters}

    def notes(self, result: Result) -> list[str]:
        facts = result.facts.cascade
        notes = promise(facts) if facts and facts.chosen and facts.is_promised else []
        if facts and facts.chosen and facts.first_stage:
            notes.append(
                f"The first stage is a transformer, made from {short_name(facts.first_stage)}."
            )
        if result.facts.asked_algorithms:
            notes.append(FLOAT_ACTIVATIONS)
        return notes

    def advice(self, result: Result, config: Config, budget: float) -> str | None:
        if not (result.facts.cascade and result.facts.cascade.chosen):
            return None
        return f"give the cascade a tighter budget, such as algorithm.max_drop={budget / 2:g}."

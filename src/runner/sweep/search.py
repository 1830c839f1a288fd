"""The recipes that experiment=fastest tries, cheap ones first, and when one is not worth a job."""

from collections.abc import Sequence
from dataclasses import dataclass

from runner.config import Config
from runner.core.result import Result
from runner.plugins import GenerativeTask, registry

BASELINE = "none"
USUAL_ACCURACY_DROP, USUAL_SIMILARITY = 0.01, 0.85


@dataclass(frozen=True)
class Rung:
    algorithm: str  # an option of the group
    if_passed: str | None = None  # pointless once this milder rung has missed the gate
    if_missed: str | None = None  # pointless once this faster or cheaper rung has passed
    prunes: bool = False


FOR_CLASSIFIERS = (
    Rung(BASELINE),
    Rung("quantization"),
    Rung("quantization_within_gate", if_missed="quantization"),
    Rung("refit_int8", if_passed="quantization", prunes=True),
    # A bisection, since each of these trains.
    Rung("prune60_int8", prunes=True),
    Rung("refit_distil_int8", if_passed="prune60_int8", prunes=True),
    Rung("prune75_int8", if_passed="prune60_int8", if_missed="refit_distil_int8", prunes=True),
    Rung("prune45_int8", if_missed="prune60_int8", prunes=True),
)
FOR_LANGUAGE_MODELS = (
    Rung(BASELINE),
    Rung("int8_weights"),
    Rung("int4_weights"),
    Rung("int4_awq", if_missed="int4_weights"),
    Rung("int4_mixed", if_missed="int4_awq"),
)
RUNGS = {rung.algorithm: rung for rung in FOR_CLASSIFIERS + FOR_LANGUAGE_MODELS}


def ladder_for(config: Config) -> tuple[list[str], list[str]]:
    """The algorithms to try, and the gate's override if the user gave none."""
    from runner.models.checkpoint import find_checkpoint
    from runner.stages.data import infer_task

    checkpoint, gate = find_checkpoint(config.model), config.gate
    if issubclass(
        registry.load("task", config.model.task or infer_task(checkpoint)), GenerativeTask
    ):
        floor = [f"gate.min_similarity={USUAL_SIMILARITY}"] * (gate.min_similarity is None)
        return [rung.algorithm for rung in FOR_LANGUAGE_MODELS], floor
    can_prune = checkpoint.model_type in registry.load("algorithm", "movement_sparsity").model_types
    budget = [f"gate.max_accuracy_drop={USUAL_ACCURACY_DROP}"] * (gate.max_accuracy_drop is None)
    return [rung.algorithm for rung in FOR_CLASSIFIERS if can_prune or not rung.prunes], budget


def rung_of(overrides: Sequence[str]) -> str | None:
    chosen = (one.removeprefix("algorithm=") for one in overrides if one.startswith("algorithm="))
    return next(chosen, None)


def reason_to_skip(
    overrides: Sequence[str], others: Sequence[Result], seconds_left: float
) -> str | None:
    rung = RUNGS[str(rung_of(overrides))]
    by_rung = {rung_of(result.overrides): result for result in others}
    if rung.algorithm == BASELINE:
        return None
    if (baseline := by_rung.get(BASELINE)) and baseline.status == "failed":
        return "The baseline failed, so there is nothing to compare with."
    if (milder := by_rung.get(rung.if_passed or "")) and milder.status == "gate_failed":
        return f"Not tried, since {rung.if_passed} is milder and missed the gate."
    better = RUNGS.get(rung.if_missed or "")
    while better:
        if better.algorithm in by_rung and by_rung[better.algorithm].status == "finished":
            return f"Not needed, since {better.algorithm} passed the gate."
        better = RUNGS.get(better.if_missed or "")
    trainings = [
        result.metrics.get("time/train", 0) - result.metrics.get("time/teacher", 0)
        for result in others
    ]
    if seconds_left <= (max(trainings, default=0) if rung.prunes else 0):
        return "There is too little time left for it. Raise search.minutes."
    return None

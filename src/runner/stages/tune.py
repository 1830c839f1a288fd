"""Scores the saved model on tuning rows, by which a search chooses among its models."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from runner.core.errors import UnsupportedError
from runner.job import Job
from runner.measure import bounds, engines
from runner.measure.quality import Paired, chosen_metric
from runner.plugins import Example, Predictions, Stage
from runner.plugins.example import has_labels
from runner.records.facts import Facts, TuningFacts
from runner.records.result import Metrics
from runner.training.held_out import digest_of_tokens, set_aside
from runner.training.memorised import baseline_has_memorised

QUALITY_DROP = "quality_drop"
# If a limit is worth fewer rows than this, even an unchanged model's bound takes half of it.
FEWEST_ROWS_IN_A_LIMIT = 2
SMALLEST_LIMIT = 1e-9


class Tune(Stage):
    inputs = ("baseline_export", "export")

    def preflight(self, job: Job) -> None:
        if job.predictor.generates:
            raise UnsupportedError("A language model has no tuning rows. Say tuning.enabled=false.")
        if len(job.baseline.train_examples) < 2:
            raise UnsupportedError("Tuning rows are set aside from the training rows. Give some.")

    def run(self, job: Job, output: Path) -> Metrics:
        rows, settings = set_aside(job).rows, engines.model_scoring_settings(job)
        examples = job.model.tuning_examples(rows)
        evaluate = job.stage("evaluate")
        size, progress = evaluate.batch_size(job), (job.reporter, "Tuning")
        logits = job.predictor.logits(engines.open_model(job, settings), examples, size, progress)
        baseline_logits = evaluate.baseline_logits(job, job.baseline.tuning_examples(rows))
        if losses := job.model.tuning_losses(logits, baseline_logits):
            estimates, facts = _of_losses(job, losses)
        else:
            estimates, facts = _by_row(job, logits, baseline_logits, examples)

        limits = _limits(job)
        if not losses:
            facts.is_promised = facts.rows * min(limits.values()) >= FEWEST_ROWS_IN_A_LIMIT
        job.reporter.facts(Facts(tuning=facts))
        metrics: Metrics = {"tuning_samples": facts.rows}
        for name, estimate in estimates.items():
            metrics[f"tuning_{name}"] = estimate.drop
            metrics[f"tuning_{name}_bound"] = estimate.bound
        shares = []
        for name in limits.keys() & estimates.keys():
            estimate = estimates[name]
            taken = estimate.bound if facts.is_promised else 2 * estimate.drop
            shares.append(taken / max(limits[name], SMALLEST_LIMIT))
        return metrics | {"tuning_budget_used": max(shares)}


def _limits(job: Job) -> dict[str, float]:
    """Returns the gate's limits, each as the most that a metric may drop."""
    floors = {f"{name}_drop": 1 - floor for name, floor in job.config.gate.floors.items()}
    return (job.drop_limits | floors) or {QUALITY_DROP: 1}


def _of_losses(
    job: Job, losses: Mapping[str, np.ndarray]
) -> tuple[dict[str, bounds.Estimate], TuningFacts]:
    confidence = job.config.tuning.confidence
    estimates = {name: bounds.of_losses(own, confidence) for name, own in losses.items()}
    facts = TuningFacts(rows=len(losses[QUALITY_DROP]), confidence=confidence, method="paired")
    if job.task.is_labelled:
        facts.method = "made_up"
    return estimates, facts


def _by_row(
    job: Job, logits: np.ndarray, baseline_logits: np.ndarray, examples: Sequence[Example]
) -> tuple[dict[str, bounds.Estimate], TuningFacts]:
    task, confidence = job.task, job.config.tuning.confidence
    by_labels = task.is_labelled and has_labels(examples)
    found = Predictions.by_row(task, logits, baseline_logits, examples, by_labels=by_labels)
    names = {QUALITY_DROP: job.config.evaluation.metric}
    if "accuracy_drop" in job.drop_limits:
        names["accuracy_drop"] = "accuracy"
    facts = TuningFacts(rows=len(found.model), confidence=confidence, method="paired")
    if job.predictor.length_unit == "tokens":
        facts.tokens_digest = digest_of_tokens(examples)
    estimates = {}
    for drop, name in names.items():
        paired = Paired.of(chosen_metric(task, name, by_labels=by_labels), found)
        facts.are_memorised |= baseline_has_memorised(job, paired)
        estimates[drop] = bounds.of_pair(paired, confidence)
    return estimates, facts

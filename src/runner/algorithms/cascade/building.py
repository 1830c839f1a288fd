"""Fits the first stage, chooses its threshold, and writes the cascade if it gains anything."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import openvino as ov

from runner.algorithms.cascade.join import MARGIN, first_stage, join
from runner.algorithms.cascade.settings import CascadeSettings, drop_limits
from runner.algorithms.cascade.threshold import Answers, choose, try_thresholds
from runner.core.errors import RunnerError
from runner.data.batching import Batches
from runner.lookup.rows import IDS, with_places
from runner.lookup.student import Student, fit_student
from runner.measure.parity import Gap
from runner.measure.quality import chosen_metric
from runner.plugins import Assembly, Example, Metric
from runner.records.facts import CascadeFacts
from runner.runtime.early_exit import EXPECTED_SHARE, answered_early
from runner.runtime.openvino import EXACT, Runtime, read_ir, save_ir

BATCH_SIZE = 64


def build(assembly: Assembly, settings: CascadeSettings) -> tuple[CascadeFacts, list[Gap]]:
    model, task = assembly.task_model, assembly.task_model.task
    student, second = fit_student(assembly, settings), read_ir(assembly.folder)
    labelled = [row for row in assembly.set_aside.rows if model.train_examples[row].is_labelled]
    by_labels = task.is_labelled and bool(labelled)
    rows = labelled if by_labels else assembly.set_aside.rows
    examples = [model.train_examples[row] for row in rows]
    first = first_stage(student, second, settings.unfamiliar_share)
    early_logits, margins = _run_first_stage(assembly, first, examples)
    answers = Answers(
        task.to_predictions(early_logits),
        task.to_predictions(assembly.model_logits(examples)),
        task.to_predictions(assembly.baseline_logits(rows)),
        task.stack_labels(examples) if by_labels else None,
        margins,
    )
    limits = _limits(assembly, settings, by_labels=by_labels)
    points = try_thresholds(answers, limits, settings.confidence)
    metric, budget = next(iter(limits.items()))
    chosen = choose(points, budget)
    facts = CascadeFacts(
        metric=metric.name,
        by_labels=by_labels,
        budget=budget,
        confidence=settings.confidence,
        rows=len(rows),
        are_new_to_the_baseline=assembly.set_aside.are_new_to_the_baseline,
        points=points,
        is_promised=points[0].passes or points[1].passes,
    )
    if not chosen or chosen.threshold is None:
        return facts, []
    facts.chosen, facts.parameters = chosen, student.parameters
    is_early = margins >= chosen.threshold
    probes = assembly.probe_rows(list(compress(rows, is_early)))
    probes += assembly.probe_rows(list(compress(rows, ~is_early)))
    probes.append(_unfamiliar_row(student, probes[0]))
    late_logits = assembly.exact_logits(probes)
    cascade = join(student, second, settings.unfamiliar_share, chosen.threshold)
    cascade.set_rt_info(f"{chosen.early_share:.4f}", EXPECTED_SHARE)
    save_ir(cascade, assembly.folder)
    return facts, _gaps(assembly, student, probes, late_logits)


def _run_first_stage(
    assembly: Assembly, first: ov.Model, examples: Sequence[Example]
) -> tuple[np.ndarray, np.ndarray]:
    runtime = Runtime(first, assembly.config.runtime)
    batches = Batches(assembly.task_model.predictor, examples, BATCH_SIZE)
    outputs = list(map(runtime.outputs, batches))
    logits = batches.in_order(batch["logits"] for batch in outputs)
    return logits, batches.in_order(batch[MARGIN] for batch in outputs)


def _limits(
    assembly: Assembly, settings: CascadeSettings, *, by_labels: bool
) -> dict[Metric, float]:
    task, config = assembly.task_model.task, assembly.config
    quality = chosen_metric(task, config.evaluation.metric, by_labels=by_labels)
    limits: dict[Metric, float] = {}
    for name, limit in drop_limits(config, settings).items():
        is_accuracy = name == "accuracy_drop"
        metric = chosen_metric(task, "accuracy", by_labels=by_labels) if is_accuracy else quality
        limits[metric] = min(limit, limits.get(metric, limit))
    return limits


def _unfamiliar_row(student: Student, row: Example) -> Example:
    """Returns a row with no text, which takes the second branch whatever the threshold."""
    text = student.network.vocabulary.ordinary(row.features[IDS])
    return with_places(row, set(range(row.length)) - set(text) or range(row.length))


def _gaps(
    assembly: Assembly, student: Student, probes: Sequence[Example], late_logits: np.ndarray
) -> list[Gap]:
    """Compares each branch of the saved file with the stage that it came from."""
    predictor = assembly.task_model.predictor
    is_early = answered_early(read_ir(assembly.folder), predictor, probes, EXACT)
    if is_early is None:
        raise RunnerError("The saved cascade does not say which rows it answers early.")
    saved_logits = assembly.exact_logits(probes)
    branches = [
        (is_early, student.network.logits(probes), False),
        (~is_early, late_logits, assembly.rounds_activations),
    ]
    return [
        Gap.between([expected[rows]], [saved_logits[rows]], rounds)
        for rows, expected, rounds in branches
        if rows.any()
    ]

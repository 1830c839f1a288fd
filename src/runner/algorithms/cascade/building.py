"""Chooses the first stage's threshold, and writes the cascade if it gains anything."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import openvino as ov

from runner.algorithms.cascade.first_stage import FirstStage
from runner.algorithms.cascade.join import MARGIN, alone, join
from runner.algorithms.cascade.settings import CascadeSettings, drop_limits
from runner.algorithms.cascade.threshold import Answers, choose, try_thresholds
from runner.data.batching import Batches
from runner.measure.parity import Gap
from runner.measure.quality import chosen_metric
from runner.plugins import Assembly, Example, Metric
from runner.records.facts import CascadeFacts
from runner.runtime.early_exit import EARLY, EXPECTED_SHARE
from runner.runtime.openvino import EXACT, Runtime, read_ir, save_ir

BATCH_SIZE = 64


def build(
    assembly: Assembly, first: FirstStage, settings: CascadeSettings
) -> tuple[CascadeFacts, list[Gap]]:
    model, task = assembly.task_model, assembly.task_model.task
    second = read_ir(assembly.folder)
    labelled = [row for row in assembly.set_aside.rows if model.train_examples[row].is_labelled]
    by_labels = task.is_labelled and bool(labelled)
    rows = labelled if by_labels else assembly.set_aside.rows
    examples = [model.train_examples[row] for row in rows]
    early_logits, margins = _run_first_stage(assembly, alone(first, second), examples)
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
        reference="second stage" if task.target_source else "baseline",
    )
    if not chosen or chosen.threshold is None:
        return facts, []
    facts.chosen, facts.parameters = chosen, first.parameters
    is_early = margins >= chosen.threshold
    probes = assembly.probe_rows(list(compress(rows, is_early)))
    probes += assembly.probe_rows(list(compress(rows, ~is_early)))
    probes += first.rows_that_go_on(probes[0])
    late_logits = assembly.exact_logits(probes)
    cascade = join(first, second, chosen.threshold)
    cascade.set_rt_info(f"{chosen.early_share:.4f}", EXPECTED_SHARE)
    save_ir(cascade, assembly.folder)
    return facts, _gaps(assembly, first, probes, late_logits)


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


def _gaps(
    assembly: Assembly, first: FirstStage, probes: Sequence[Example], late_logits: np.ndarray
) -> list[Gap]:
    """Compares each branch of the saved file with the stage that it came from."""
    # One call gives both outputs, since in int8 a row at the threshold can fall either way.
    batch = assembly.task_model.predictor.collate(probes)
    saved = Runtime(read_ir(assembly.folder), EXACT).outputs(batch)
    is_early = saved[EARLY]
    branches = [
        (is_early, first.expected_logits(probes), first.rounds_activations),
        (~is_early, late_logits, assembly.rounds_activations),
    ]
    return [
        Gap.between([expected[rows]], [saved["logits"][rows]], rounds)
        for rows, expected, rounds in branches
        if rows.any()
    ]

"""Ends a search: times the best jobs again together, and confirms the winner on test rows."""

import math
import shlex
from pathlib import Path
from typing import cast

import yaml

from runner.cache import Cache
from runner.config import Config, RuntimeConfig, parse
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.core.result import CONFIG_FILE, MODEL_FOLDER, Result
from runner.core.sweep_record import Sweep
from runner.job import Job
from runner.models.checkpoint import find_checkpoint
from runner.planning.plan import make_plan
from runner.plugins import UNLABELLED, Engine, GenerativeTask, registry
from runner.report.rows import is_flagged
from runner.report.speed import TIMING_NOISE, against_faster_baseline, speed_verdict
from runner.stages.benchmark import exact_settings, time_together
from runner.stages.data import infer_task
from runner.stages.evaluate import logits_of
from runner.stages.gate import FEWEST_ROWS
from runner.sweep.search import BASELINE, rung_of

TEST_SPLIT = "test"
SEARCH_KEYS = ("experiment=", "search.", "hydra")
TEST_METRICS = (
    "accuracy",
    "accuracy_drop",
    "accuracy_drop_low",
    "accuracy_drop_high",
    "eval_samples",
)
EXACT_BASELINE = "f32"
IN_F32 = (
    "The baseline is timed in f32, which is faster on this CPU than OpenVINO's default settings."
)


def choose_winner(sweep: Sweep) -> None:
    """Sets the sweep's `winner`, `finals` and `verdict`."""
    passed = [one for one in sweep.results() if one.status == "finished" and not is_flagged(one)]
    baseline = next((one for one in passed if rung_of(one.overrides) == BASELINE), None)
    if baseline is None:
        sweep.verdict = ["There is no winner: the baseline failed, or is no better than chance."]
        return
    config = parse(Config, yaml.safe_load((baseline.folder / CONFIG_FILE).read_bytes()))
    others = sorted(
        (one for one in passed if one is not baseline),
        key=lambda one: -against_faster_baseline(one.metrics)["speedup"],
    )
    finalists = {_name(sweep, one): one for one in [baseline, *others[: config.search.finalists]]}
    base = _name(sweep, baseline)
    job = _open(config, baseline.folder)
    engines = {name: _engine(one, config.runtime) for name, one in finalists.items()}
    if exact := exact_settings(job, engines[base]):
        engines[EXACT_BASELINE] = _engine(baseline, exact)
    latency, _ = time_together(job, engines)
    in_f32 = latency.pop(EXACT_BASELINE, math.inf)
    notes = [IN_F32] if in_f32 < latency[base] else []
    latency[base] = min(latency[base], in_f32)
    sweep.finals = {
        name: {"latency_ms": ms, "speedup": latency[base] / ms} for name, ms in latency.items()
    }

    winner, reason = min(latency, key=latency.__getitem__), "no job that passed the gate is faster"
    if latency[base] / latency[winner] < 1 + TIMING_NOISE:
        winner = base
    elif not isinstance(job.task, GenerativeTask):
        holds, sentence = _confirm(job, engines[winner], engines[base], sweep.finals[winner])
        if not holds:
            reason = f"the fastest job, {winner}, does not hold on the test rows"
            winner = base
        notes.append(sentence)
    result, sweep.winner = finalists[winner], winner
    timed = ", ".join(
        f"{rung_of(finalists[name].overrides)} {ms:.2f} ms" for name, ms in latency.items()
    )
    command = [one for one in result.overrides if not one.startswith(SEARCH_KEYS)]
    sweep.verdict = [
        f"The baseline wins (job {base}): {reason}."
        if winner == base
        else f"The winner is {rung_of(result.overrides)} (job {winner}): "
        f"{speed_verdict(sweep.finals[winner]['speedup'])} as the baseline.",
        f"Timed again together: {timed}.",
        *([] if winner == base else _doubts(result, config)),
        *notes,
        f"To make it again: python -m runner {shlex.join(command)}",
    ]


def _confirm(
    job: Job, model: Engine, baseline: Engine, figures: dict[str, float]
) -> tuple[bool, str]:
    """Scores the chosen model on the test rows. Returns whether it may win, and a sentence on why.

    No other finalist is scored there: rows that chose between models could confirm none of them.
    """
    test = _test_job(job)
    if isinstance(test, str):
        return True, f"It is not confirmed on rows that the search never saw: {test}"
    logits = (logits_of(test, test.task, engine, "Testing") for engine in (model, baseline))
    scores = test.task.score(*logits)
    figures |= {f"test_{name}": scores[name] for name in TEST_METRICS}
    found = (
        f"a drop of {scores['accuracy_drop']:.4f} on {scores['eval_samples']} test rows (95% "
        f"interval {scores['accuracy_drop_low']:.4f} to {scores['accuracy_drop_high']:.4f})."
    )
    defects = test.reporter.reasons_not_to_ship
    if scores["accuracy_drop"] <= cast(float, job.config.gate.max_accuracy_drop) and not defects:
        return True, f"It is confirmed by {found}"
    advice = "The other finalists passed the gate, but only new rows could now confirm one."
    return False, " ".join([f"It is ruled out by {found}", *defects, advice])


def _test_job(job: Job) -> Job | str:
    """Returns the job that scores the test split, or the reason why it cannot run."""
    config = job.config
    data = config.data.model_copy(update={"eval_split": TEST_SPLIT})
    try:
        test = _open(config.model_copy(update={"data": data}), job.folder)
    except UserError as error:
        return "the data has no test split." if "no split" in str(error) else str(error)
    if list(test.task.eval_examples) == list(job.task.eval_examples):
        return "the search itself was scored on the test split."
    if all(example.label == UNLABELLED for example in test.task.eval_examples):
        return "the test split has no labels."
    if test.task.labels != job.task.labels:
        return "the test split has other classes."
    seen = {str(row.features) for row in [*job.task.train_examples, *job.task.eval_examples]}
    unseen = [row for row in test.task.eval_examples if str(row.features) not in seen]
    if (count := sum(row.label != UNLABELLED for row in unseen)) < FEWEST_ROWS:
        return f"only {count} labelled test row(s) are not also training or evaluation rows."
    test.task.eval_examples = unseen
    return test


def _doubts(result: Result, config: Config) -> list[str]:
    metrics, budget = result.metrics, config.gate.max_accuracy_drop
    if budget is None:
        return [
            f"Its similarity is {metrics['similarity']:.3f}, on only "
            f"{metrics['similarity_prompts']} prompts. Read its answers.csv before you ship it."
        ]
    drop = (
        f"Its accuracy drop is {metrics['accuracy_drop']:.4f}, with a 95% interval of "
        f"{metrics['accuracy_drop_low']:.4f} to {metrics['accuracy_drop_high']:.4f}."
    )
    if metrics["accuracy_drop_high"] <= budget:
        return [drop]
    return [f"{drop} That is too wide to be sure that it is within {budget}. Score more rows."]


def _open(config: Config, folder: Path) -> Job:
    """Builds a job with its data loaded and its console output silenced."""
    silent = Reporter(lambda event: None)
    job = Job(make_plan(config), folder, Cache(config.cache.dir), silent)
    job.checkpoint = job.baseline_checkpoint = find_checkpoint(config.model)
    task = registry.load("task", config.model.task or infer_task(job.checkpoint))
    job.task = job.baseline_task = task(config, job.checkpoint, silent)
    return job


def _engine(result: Result, settings: RuntimeConfig) -> Engine:
    from runner.runtime.openvino import Runtime, read_ir

    return Runtime(read_ir(result.folder / MODEL_FOLDER), settings)


def _name(sweep: Sweep, result: Result) -> str:
    return result.folder.relative_to(sweep.folder).as_posix()

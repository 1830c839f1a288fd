"""Ends a search: times the best jobs again together, and confirms the winner on test rows."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import yaml

from runner import registry
from runner.cache import Cache
from runner.config import Config, parse
from runner.errors import UserError
from runner.events import Reporter
from runner.job import Job
from runner.models.checkpoint import find_checkpoint
from runner.plan import make_plan
from runner.plugins import UNLABELLED, Engine, GenerativeTask
from runner.report.rows import is_flagged
from runner.report.summary import TIMING_NOISE, speed_verdict
from runner.result import CONFIG_FILE, MODEL_FOLDER, Result
from runner.stages.benchmark import time_together
from runner.stages.data import infer_task
from runner.stages.evaluate import logits_of
from runner.sweep.ladder import BASELINE, rung_of
from runner.sweep.record import Sweep

TEST_SPLIT = "test"
SEARCH_KEYS = ("experiment=", "search.", "hydra")


def choose_winner(sweep: Sweep) -> None:
    """Sets the sweep's `winner`, `finals` and `verdict`."""
    passed = [one for one in sweep.results() if one.status == "finished" and not is_flagged(one)]
    baseline = next((one for one in passed if rung_of(one.overrides) == BASELINE), None)
    if baseline is None:
        sweep.verdict = ["There is no winner: the baseline failed, or is no better than chance."]
        return
    config = parse(Config, yaml.safe_load((baseline.folder / CONFIG_FILE).read_bytes()))
    others = sorted(
        (one for one in passed if one is not baseline), key=lambda one: -one.metrics["speedup"]
    )
    finalists = {_name(sweep, one): one for one in [baseline, *others[: config.search.finalists]]}
    base = _name(sweep, baseline)
    job = _open(config, baseline.folder)
    engines = {name: _engine(config, one) for name, one in finalists.items()}
    latency, _ = time_together(job, engines)
    sweep.finals = {
        name: {"latency_ms": ms, "speedup": latency[base] / ms} for name, ms in latency.items()
    }

    faster = [name for name in latency if latency[base] / latency[name] >= 1 + TIMING_NOISE]
    winner, notes = _confirmed(sweep, job, engines, sorted(faster, key=latency.__getitem__), base)
    result, sweep.winner = finalists[winner], winner
    timed = ", ".join(
        f"{rung_of(finalists[name].overrides)} {ms:.2f} ms" for name, ms in latency.items()
    )
    command = [one for one in result.overrides if not one.startswith(SEARCH_KEYS)]
    sweep.verdict = [
        f"The baseline wins (job {base}): no job that passed the gate is faster."
        if winner == base
        else f"The winner is {rung_of(result.overrides)} (job {winner}): "
        f"{speed_verdict(sweep.finals[winner]['speedup'])} as the baseline.",
        f"Timed again together: {timed}.",
        *([] if winner == base else [*against_f32(result), *_doubts(result, config)]),
        *notes,
        f"To make it again: python -m runner {shlex.join(command)}",
    ]


def _confirmed(
    sweep: Sweep, job: Job, engines: dict[str, Engine], candidates: Sequence[str], base: str
) -> tuple[str, list[str]]:
    """The first candidate that also holds on the test rows, and what to say about that."""
    if not candidates or isinstance(job.task, GenerativeTask):
        return next(iter(candidates), base), []
    test = _test_job(job)
    if isinstance(test, str):
        return candidates[0], [f"It is not confirmed on rows that the search never saw: {test}"]
    reference = logits_of(test, test.task, engines[base], "Testing")
    notes: list[str] = []
    for name in candidates:
        scores = test.task.score(logits_of(test, test.task, engines[name], "Testing"), reference)
        kept = (
            "accuracy",
            "accuracy_drop",
            "accuracy_drop_low",
            "accuracy_drop_high",
            "eval_samples",
        )
        sweep.finals[name] |= {f"test_{key}": scores[key] for key in kept}
        found = (
            f"a drop of {scores['accuracy_drop']:.4f} on {scores['eval_samples']} test rows (95% "
            f"interval {scores['accuracy_drop_low']:.4f} to {scores['accuracy_drop_high']:.4f})."
        )
        if scores["accuracy_drop"] <= cast(float, job.config.gate.max_accuracy_drop):
            return name, [*notes, f"It is confirmed by {found}"]
        notes.append(f"Job {name} is faster, but is ruled out by {found}")
    return base, notes


def _test_job(job: Job) -> Job | str:
    """Or why there is none."""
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
    trained_on = {str(example.features) for example in job.task.train_examples}
    test.task.eval_examples = [
        row for row in test.task.eval_examples if str(row.features) not in trained_on
    ]
    return test if test.task.eval_examples else "every test row is also a training row."


def against_f32(result: Result) -> list[str]:
    """bf16 makes the baseline faster on some CPUs and slower on others."""
    if (precision := result.environment["baseline_precision"]) == "f32":
        return []
    return [
        f"The baseline ran in {precision}. Against f32, the winner's own job found it "
        f"{speed_verdict(result.metrics['speedup_vs_f32'])}."
    ]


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
    """With the rows read, and nothing to say."""
    silent = Reporter(lambda event: None)
    job = Job(make_plan(config), folder, Cache(config.cache.dir), silent)
    job.checkpoint = job.baseline_checkpoint = find_checkpoint(config.model)
    task = registry.load("task", config.model.task or infer_task(job.checkpoint))
    job.task = job.baseline_task = task(config, job.checkpoint, silent)
    return job


def _engine(config: Config, result: Result) -> Engine:
    from runner.measure.runtime import Runtime, read_ir

    return Runtime(read_ir(result.folder / MODEL_FOLDER), config.runtime)


def _name(sweep: Sweep, result: Result) -> str:
    return result.folder.relative_to(sweep.folder).as_posix()

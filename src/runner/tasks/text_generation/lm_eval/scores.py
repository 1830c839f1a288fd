"""Scores the baseline and the saved model on `evaluation.tasks`, one model at a time."""

import json
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.checkpoints import tokenizers
from runner.core import digests, hardware
from runner.core.errors import GateError, UserError, suggest
from runner.core.memory import free_unused_models
from runner.data.batching import chunks
from runner.measure.engines import is_the_baseline
from runner.plugins import Checkpoint
from runner.records.facts import Facts, LmEvalTask
from runner.records.result import Metrics
from runner.tasks.text_generation import language_model
from runner.tasks.text_generation.lm_eval import harness
from runner.tasks.text_generation.lm_eval.harness import Answer, Suite
from runner.tasks.text_generation.lm_eval.quality import Rows, compare_rows

if TYPE_CHECKING:
    from runner.job import Job

STORED_FILE = "responses.json"
REQUESTS_AT_ONCE = 256  # between two steps of the progress bar
FEWEST_GATE_ROWS = 20


def check(job: "Job") -> None:
    """Loads each task and its data, before the long work starts."""
    settings, limit = job.config.evaluation, job.config.gate.max_quality_drop
    rows = {suite.name: suite.rows for suite in harness.load_suites(settings)}
    for name, count in rows.items():
        job.reporter.note(f"{name} is scored on {count} rows.")
    if not settings.task_is_quality:
        return
    if (name := str(settings.metric)) not in rows:
        raise UserError(
            f"evaluation.tasks gives no evaluation.metric {name}. {suggest(name, rows)}"
        )
    if limit is not None and rows[name] < FEWEST_GATE_ROWS:
        raise GateError(
            f"The gate has only {rows[name]} rows of {name}, too few to show that a model is safe "
            f"to ship. Give at least {FEWEST_GATE_ROWS}, and better a thousand, or unset the gate."
        )
    if limit and limit < 1 / rows[name]:
        job.reporter.warn(
            f"One of the {rows[name]} rows of {name} is worth {1 / rows[name]:.3f}, more than "
            f"gate.max_quality_drop={limit}, so the gate cannot measure a drop of that size. "
            "Score more rows.",
            "few_rows",
        )


def score(job: "Job") -> Metrics:
    suites = harness.load_suites(job.config.evaluation)
    baseline = _answering(job, job.outputs["baseline_export"], job.baseline_checkpoint, "baseline")
    expected = found = _run(job, suites, _stored(job, baseline))
    del baseline
    free_unused_models()
    if not is_the_baseline(job):
        found = _run(job, suites, _answering(job, job.ir_folder, job.checkpoint, "model"))
    metrics: Metrics = {}
    described = {}
    for suite, own, baselines in zip(suites, found, expected, strict=True):
        (main, rows), *others = own.items()
        metrics |= compare_rows(suite.name, rows, baselines[main])
        job.task_metrics[suite.name] = rows.greater_is_better
        described[suite.name] = LmEvalTask(metric=main, rows=suite.rows)
        for other, rows in others:
            name = f"{suite.name}/{other}"
            metrics |= {name: rows.score, f"baseline_{name}": baselines[other].score}
            job.task_metrics[name] = rows.greater_is_better
    job.reporter.facts(Facts(lm_tasks=described, lm_eval=version("lm_eval")))
    return metrics


def _run(job: "Job", suites: Sequence[Suite], answer: Answer) -> list[dict[str, Rows]]:
    limit = job.config.evaluation.max_task_rows
    return [harness.run_suite(suite, answer, limit) for suite in suites]


def _answering(job: "Job", folder: Path, checkpoint: Checkpoint, title: str) -> Answer:
    """The model is opened at the first request."""

    @cache
    def model() -> Any:
        size = job.config.data.eval_batch_size
        parts = language_model.load_config(checkpoint), tokenizers.load_tokenizer(checkpoint)
        size = job.predictor.batch_size if size == "auto" else size
        return harness.open_model(folder, *parts, job.config.runtime, size)

    def answer(kind: str, requests: Sequence[Any]) -> list[Any]:
        label = f"The {title} answers {requests[0].task_name}"
        parts = job.reporter.track(label, chunks(list(requests), REQUESTS_AT_ONCE))
        return [one for part in parts for one in getattr(model(), kind)(part, disable_tqdm=True)]

    return answer


def _stored(job: "Job", answer: Answer) -> Answer:
    """Caches by the requests' own text, so an edited task is never given another's responses."""

    def stored_answer(kind: str, requests: Sequence[Any]) -> list[Any]:
        def ask(folder: Path) -> None:
            (folder / STORED_FILE).write_text(json.dumps(answer(kind, requests)))

        shaped_by = {
            "model": [job.keys["baseline_export"], job.baseline_checkpoint.digest],
            "requests": digests.of_values(kind, [request.args for request in requests]),
            "runtime": [job.config.runtime.model_dump(), job.config.data.eval_batch_size],
            "machine": [hardware.cpu_identity(), version("lm_eval")],
        }
        folder = job.stored("baseline_tasks", shaped_by, ask)
        return list(json.loads((folder / STORED_FILE).read_text()))

    return stored_answer

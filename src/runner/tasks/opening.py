"""Chooses a job's task, and has it read the data."""

from typing import TYPE_CHECKING

from runner.core import digests
from runner.core.errors import OtherTaskError, UserError
from runner.planning.plan import configure_for_task
from runner.planning.support import check_support, recognising_tasks
from runner.plugins import UNLABELLED, registry
from runner.records.facts import Facts

if TYPE_CHECKING:
    from runner.job import Job


def open_task(job: "Job", known: str | None = None) -> None:
    """Chooses the task unless it is `known`, and reads the data into `job.task`."""
    config, checkpoint = job.config, job.baseline_checkpoint
    if known := config.model.task or known:
        config = config.model_copy(
            update={"model": config.model.model_copy(update={"task": known})}
        )
    possible = [known] if known else recognising_tasks(checkpoint)
    tried, reason = possible[:1], None
    if possible[1:]:
        reason = (
            f"The task is {tried[0]}. If you meant {' or '.join(possible[1:])}, set model.task."
        )
    while True:
        name, plugin = tried[-1], registry.load("task", tried[-1])
        configure_for_task(job.plan, name)
        compressed = None if job.plan.student else job.checkpoint
        check_support(job.plan.algorithms, config.backend.name, name, compressed)
        try:
            job.task = plugin(config, checkpoint, job.reporter)
            break
        except OtherTaskError as error:
            if known and not job.config.model.task:
                raise UserError(
                    f"{error.evidence} But the model is for {known}. Give it data of that kind. "
                    f"{error.advice}".strip()
                ) from None
            if known or error.task in tried:
                raise
            tried.append(error.task)
            choice = f"So the task is {error.task}, unless model.task names another."
            reason = f"{error.evidence} {choice} {error.advice}".strip()
    if reason:
        job.reporter.note(reason)
    plugin.check_config(config)
    job.task_name = name


def open_baseline(job: "Job") -> None:
    """Prepares the task's rows for the baseline, which is also the model until another is set."""
    job.model = job.baseline = job.task.open_model(job.baseline_checkpoint)


def record_data(job: "Job") -> None:
    facts = Facts(
        task=job.task_name,
        saved_task=job.model.saved_task or job.task_name,
        model_digest=job.baseline_checkpoint.digest,
        eval_digest=_eval_digest(job),
        usual_role=job.model.usual_role,
        texts_per_row=job.model.texts_per_row,
    )
    job.reporter.facts(facts)


def _eval_digest(job: "Job") -> str:
    """Returns a digest that is equal for jobs whose scores compare, whatever their tokenizers."""
    labels = job.task.unit_labels()
    if any(label != UNLABELLED for label in labels):
        return digests.of_values(labels)[:16]
    return digests.of_examples(job.baseline.eval_examples)[:16]

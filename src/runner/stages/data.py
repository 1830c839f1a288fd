"""Finds the checkpoint, reads the data, and refuses what cannot work before training starts."""

from functools import cache, partial
from pathlib import Path

from runner.checkpoints.finding import find_checkpoint
from runner.checkpoints.source_card import licence_of
from runner.config import ModelConfig
from runner.core import digests, hardware
from runner.core.errors import OtherTaskError, UnsupportedError, UserError
from runner.job import Job
from runner.networks.operations import list_operations
from runner.planning.plan import add_distillation, configure_for_task
from runner.planning.support import check_support
from runner.plugins import UNLABELLED, Checkpoint, Preview, Stage, registry
from runner.plugins.algorithm import AUTO
from runner.records.result import Metrics
from runner.tasks.text_generation.resources import check_resources
from runner.training.calibration import rows_wanted


class Data(Stage):
    def run(self, job: Job, output: Path) -> Metrics:
        config = job.config
        hardware.check_device(config.device)
        job.checkpoint = job.baseline_checkpoint = _fetch(job, config.model, "model.id")
        job.reporter.progress("Reading the data", 0, None)
        open_task(job)
        job.reporter.environment(task=job.task_name)
        open_student(job)
        job.reporter.environment(licence=licence_of(job.checkpoint), hub_id=_hub_id(job.checkpoint))
        if job.task.needs_teacher and add_distillation(job.plan):
            job.reporter.note("This task trains only towards a teacher, so distillation is added.")
            job.reporter.send({"kind": "algorithms", "values": config.algorithm})
            job.reporter.environment(added_algorithm="distillation")
        if not job.trains:
            job.task.expect_training_rows(sum(rows_wanted(job, job.plan.algorithms.values())))
        _check_rows(job)
        record_data(job)
        job.backend = job.open_backend(config.backend.name, job.task)
        if job.task.generates:
            check_resources(job)
        users = [job.backend.uses_device, *(a.uses_device for a in job.plan.algorithms.values())]
        if config.device != "cpu" and not (job.trains or any(users)):
            job.reporter.warn(
                f"Nothing in this job runs on {config.device}: the {config.backend.name} backend "
                "works on the CPU. To calibrate on the GPU, say backend=torch or backend=fx.",
                "setting_unused",
            )
        network = cache(job.task.load_network)
        operations = cache(lambda: list_operations(network(), job.task))
        fetch = partial(_fetch_other, job)
        preview = Preview(config, job.task, job.reporter, network, operations, fetch)
        for algorithm in (job.plan.expanded | job.plan.algorithms).values():
            algorithm.inspect(preview)
        for name in reversed(job.plan.stages):  # the later stages' checks are the quicker ones
            job.stage(name).preflight(job)
        return {}


def _hub_id(checkpoint: Checkpoint) -> str | None:
    """The hub's cache keeps a checkpoint in models--OWNER--NAME/snapshots/COMMIT."""
    for folder in checkpoint.folder.parents:
        if folder.name.startswith("models--"):
            return folder.name.removeprefix("models--").replace("--", "/")
    return None


def record_data(job: Job) -> None:
    digest = job.baseline_checkpoint.digest
    job.reporter.environment(task=job.task_name, model_digest=digest, eval_digest=_eval_digest(job))
    job.reporter.environment(export_task=job.task.export_task, usual_role=job.task.usual_role)
    if count := job.baseline_task.texts_per_row:
        job.reporter.environment(texts_per_row=count)


def open_task(job: Job, known: str | None = None) -> None:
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
        compressed = None if _named_student(job) else job.checkpoint
        check_support(job.plan.algorithms, config.backend.name, name, compressed)
        try:
            job.task = job.baseline_task = plugin(config, checkpoint, job.reporter)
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


def open_student(job: Job) -> None:
    """Sets `job.checkpoint` and `job.task` to those of the student, if the plan has one."""
    if not (named := _named_student(job)):
        return
    name, revision = named
    baseline = job.baseline_checkpoint
    if not (student := job.baseline_task.default_student(baseline) if name == AUTO else name):
        raise UserError(
            f"No built-in student is much smaller than {baseline.name} and suits its language "
            f"and {job.task_name}. Name one with algorithm.student=ID, or compress the model "
            "itself with algorithm=refit_distil_int8."
        )
    job.checkpoint = _fetch_other(job, "algorithm.student", student, revision)
    check_support(job.plan.algorithms, job.config.backend.name, job.task_name, job.checkpoint)
    job.task = job.baseline_task.for_checkpoint(job.checkpoint)
    job.reporter.environment(student=student)


def _named_student(job: Job) -> tuple[str, str | None] | None:
    return next(filter(None, (one.student() for one in job.plan.training.values())), None)


def recognising_tasks(checkpoint: Checkpoint) -> list[str]:
    """Returns the tasks that the checkpoint may be for, with the one to try first at the start."""
    tasks = {name: registry.load("task", name) for name in registry.names("task")}
    found = [name for name, task in tasks.items() if task.recognises(checkpoint)]
    if not found:
        kind = ", ".join(checkpoint.config.get("architectures") or [checkpoint.model_type])
        raise UnsupportedError(
            f"No installed task recognises this checkpoint, a {kind}. If it can do one of these, "
            f"set model.task: {', '.join(tasks)}."
        )
    return sorted(found, key=lambda name: -tasks[name].precedence)


def _fetch(job: Job, model: ModelConfig, setting: str) -> Checkpoint:
    job.reporter.progress(f"Fetching {model.id}", 0, None)
    checkpoint = find_checkpoint(model, setting)
    for note in checkpoint.notes:
        job.reporter.note(note)
    return checkpoint


def _fetch_other(job: Job, setting: str, model_id: str, revision: str | None) -> Checkpoint:
    changes = {"id": model_id, "revision": revision, "weights": None}
    checkpoint = _fetch(job, job.config.model.model_copy(update=changes), setting)
    if not job.baseline_task.takes_checkpoint(checkpoint):
        raise UserError(
            f"{setting} is {checkpoint.name}, a {checkpoint.model_type} model that is not one for "
            f"{job.task_name}. Give one that is."
        )
    return checkpoint


def _eval_digest(job: Job) -> str:
    """Returns a digest that is equal for jobs whose scores compare, whatever their tokenizers."""
    task = job.baseline_task
    if any(label != UNLABELLED for label in task.unit_labels()):
        return digests.of_values(task.unit_labels())[:16]
    return digests.of_examples(task.eval_examples)[:16]


def _check_rows(job: Job) -> None:
    task, config, algorithms = job.baseline_task, job.config, job.plan.algorithms
    if task.needs_new_head and config.finetune.enabled is False:
        raise UserError(
            "The model has no head for the data's labels, and finetune.enabled=false forbids "
            "training one. Say finetune.enabled=auto, or map the labels with data.label_map."
        )
    for name, algorithm in algorithms.items():
        if (algorithm.trains or algorithm.needs_calibration) and not task.train_examples:
            raise UserError(
                f"{name} needs training rows that are not evaluation rows, and the data has "
                "none. Add a train split, or point data.path at the evaluation file or folder "
                "itself to have it split."
            )
    needs_labels = config.finetune.enabled is True or (
        job.plan.takes_steps and not job.plan.has_teacher
    )
    if needs_labels and not task.has_labels(task.train_examples):
        raise UserError(
            "Training needs labelled rows, and the training data has none. Add a label column, "
            "or learn from the baseline alone: add distillation to the algorithms, with "
            "finetune.enabled=auto."
        )

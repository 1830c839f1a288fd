"""Finds the checkpoint, reads the data, and refuses what cannot work before training starts."""

from functools import cache, partial
from pathlib import Path

from runner.checkpoints.finding import find_checkpoint
from runner.checkpoints.source_card import licence_of
from runner.config import ModelConfig
from runner.core import hardware
from runner.core.errors import MissingHeadError, UserError
from runner.job import Job
from runner.networks.operations import list_operations
from runner.planning.plan import add_distillation, substitute
from runner.planning.support import check_support
from runner.plugins import Checkpoint, Preview, Stage
from runner.plugins.algorithm import AUTO
from runner.plugins.example import has_labels
from runner.records.facts import Facts
from runner.records.result import Metrics
from runner.tasks.opening import open_baseline, open_task, record_data
from runner.training.calibration import rows_wanted
from runner.training.held_out import TUNING_SHARE, most_tuning_rows


class Data(Stage):
    def run(self, job: Job, output: Path) -> Metrics:
        config = job.config
        hardware.check_device(config.device)
        job.checkpoint = job.baseline_checkpoint = _fetch(job, config.model, "model.id")
        job.reporter.progress("Reading the data", 0, None)
        listed = list(config.algorithm)
        open_task(job)
        if list(config.algorithm) != listed:  # the task has put its own in one's place
            job.reporter.send({"kind": "algorithms", "values": config.algorithm})
        job.reporter.facts(Facts(task=job.task_name))
        open_baseline(job)
        _open_student(job)
        job.reporter.facts(
            Facts(licence=licence_of(job.checkpoint), hub_id=_hub_id(job.checkpoint))
        )
        if job.task.recipes.needs_teacher and add_distillation(job.plan):
            job.reporter.note("This task trains only towards a teacher, so distillation is added.")
            job.reporter.send({"kind": "algorithms", "values": config.algorithm})
            job.reporter.facts(Facts(added_algorithm="distillation"))
        asked = dict(config.algorithm)
        if substitute(job.plan, job.task):
            job.reporter.note(f"On this data, the job runs {', '.join(config.algorithm)}.")
            job.reporter.send({"kind": "algorithms", "values": config.algorithm})
            job.reporter.facts(Facts(asked_algorithms=asked))
        if not (job.trains or job.plan.assembling):
            wanted = sum(rows_wanted(job, job.plan.algorithms.values()))
            job.task.expect_training_rows(wanted + round(most_tuning_rows(job) / TUNING_SHARE))
        _check_rows(job)
        record_data(job)
        job.backend = job.open_backend(config.backend.name, job.predictor)
        job.model.preflight(job)
        users = [job.backend.uses_device, *(a.uses_device for a in job.plan.algorithms.values())]
        if config.device != "cpu" and not (job.trains or any(users)):
            job.reporter.warn(
                f"Nothing in this job runs on {config.device}: the {config.backend.name} backend "
                "works on the CPU. To calibrate on the GPU, say backend=torch or backend=fx.",
                "setting_unused",
            )
        network = cache(job.model.load_network)
        operations = cache(lambda: list_operations(network(), job.predictor))
        fetch = partial(_fetch_other, job)
        preview = Preview(config, job.model, job.reporter, network, operations, fetch)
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


def _open_student(job: Job) -> None:
    """Sets `job.checkpoint` and `job.model` to those of the student, if the plan has one."""
    if not (named := job.plan.student):
        return
    name, revision = named
    baseline = job.baseline_checkpoint
    if not (student := job.task.default_student(baseline) if name == AUTO else name):
        raise UserError(
            f"No built-in student is much smaller than {baseline.name} and suits its language "
            f"and {job.task_name}. Name one with algorithm.student=ID, or compress the model "
            "itself with algorithm=refit_distil_int8."
        )
    job.checkpoint = _fetch_other(job, "algorithm.student", student, revision)
    check_support(job.plan.algorithms, job.config.backend.name, job.task_name, job.checkpoint)
    job.model = job.task.open_model(job.checkpoint)
    job.reporter.facts(Facts(student=student, student_digest=job.checkpoint.digest))


def _fetch(job: Job, model: ModelConfig, setting: str) -> Checkpoint:
    job.reporter.progress(f"Fetching {model.id}", 0, None)
    checkpoint = find_checkpoint(model, setting)
    for note in checkpoint.notes:
        job.reporter.note(note)
    return checkpoint


def _fetch_other(job: Job, setting: str, model_id: str, revision: str | None) -> Checkpoint:
    changes = {"id": model_id, "revision": revision, "weights": None}
    checkpoint = _fetch(job, job.config.model.model_copy(update=changes), setting)
    if not job.task.takes_checkpoint(checkpoint):
        raise UserError(
            f"{setting} is {checkpoint.name}, a {checkpoint.model_type} model that is not one for "
            f"{job.task_name}. Give one that is."
        )
    return checkpoint


def _check_rows(job: Job) -> None:
    baseline, config, algorithms = job.baseline, job.config, job.plan.algorithms
    if baseline.needs_new_head and config.finetune.enabled is False:
        raise MissingHeadError(
            "The model has no head for the data's labels, and finetune.enabled=false forbids "
            "training one. Say finetune.enabled=auto, or map the labels with data.label_map."
        )
    for name, algorithm in algorithms.items():
        if (algorithm.trains or algorithm.needs_calibration) and not baseline.train_examples:
            raise UserError(
                f"{name} needs training rows that are not evaluation rows, and the data has "
                "none. Add a train split, or point data.path at the evaluation file or folder "
                "itself to have it split."
            )
    needs_labels = config.finetune.enabled is True or (
        job.plan.takes_steps and not job.plan.has_teacher
    )
    if needs_labels and not has_labels(baseline.train_examples):
        raise UserError(
            "Training needs labelled rows, and the training data has none. Add a label column, "
            "or learn from the baseline alone: add distillation to the algorithms, with "
            "finetune.enabled=auto."
        )

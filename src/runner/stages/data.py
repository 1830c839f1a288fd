"""Finds the checkpoint, reads the data, and refuses what cannot work before training starts."""

from functools import cache, partial
from pathlib import Path

from runner.core import digests, hardware
from runner.core.errors import UnsupportedError, UserError
from runner.core.result import Metrics
from runner.job import Job
from runner.models.checkpoint import Checkpoint, find_checkpoint
from runner.planning.plan import settle
from runner.planning.support import check_support
from runner.plugins import UNLABELLED, GenerativeTask, Preview, Stage, registry
from runner.stages import gate, preflight, similarity
from runner.stages.calibration import rows_wanted


class Data(Stage):
    def run(self, job: Job, output: Path) -> Metrics:
        from runner.models.operations import list_operations

        config = job.config
        hardware.check_device(config.device)
        job.reporter.progress(f"Fetching {config.model.id}", 0, None)
        job.checkpoint = job.baseline_checkpoint = find_checkpoint(config.model)
        for note in job.checkpoint.notes:
            job.reporter.note(note)
        task = config.model.task or infer_task(job.checkpoint)
        settle(job.plan, task)
        job.reporter.environment(task=task, model_digest=job.checkpoint.digest)
        open_checkpoint = partial(_open_checkpoint, job, task)
        for algorithm in job.plan.training.values():
            if student := algorithm.student():
                job.checkpoint = open_checkpoint("algorithm.student", *student)
        check_support(job.plan.algorithms, config.backend.name, task, job.checkpoint.model_type)

        job.reporter.progress("Reading the data", 0, None)
        job.task = registry.load("task", task)(config, job.baseline_checkpoint, job.reporter)
        job.baseline_task = job.task
        if job.checkpoint is not job.baseline_checkpoint:
            job.task = job.baseline_task.for_checkpoint(job.checkpoint)
        trains = job.plan.training or job.task.needs_new_head or config.finetune.enabled is True
        if not trains:
            job.task.expect_training_rows(sum(rows_wanted(job, job.plan.algorithms.values())))
        _check_rows(job)
        gate.check_rows(job)
        job.reporter.environment(eval_digest=_eval_digest(job))
        if isinstance(job.task, GenerativeTask) and config.similarity.enabled:
            similarity.check(job, job.task)
        job.backend = job.open_backend(config.backend.name, job.task)
        if config.device != "cpu" and not (trains or job.backend.uses_device):
            job.reporter.warn(
                f"Nothing in this job runs on {config.device}: the {config.backend.name} backend "
                "works on the CPU. To calibrate on the GPU, say backend=torch or backend=fx."
            )

        network = cache(job.task.load_network)
        operations = cache(lambda: list_operations(network(), job.task))
        preview = Preview(config, job.task, job.reporter, network, operations, open_checkpoint)
        for algorithm in (job.plan.expanded | job.plan.algorithms).values():
            algorithm.inspect(preview)
        preflight.check_models(job, trains=bool(trains))
        return {}


def _open_checkpoint(
    job: Job, task: str, setting: str, model_id: str, revision: str | None
) -> Checkpoint:
    job.reporter.progress(f"Fetching {model_id}", 0, None)
    model = job.config.model.model_copy(
        update={"id": model_id, "revision": revision, "weights": None}
    )
    checkpoint = find_checkpoint(model, setting)
    for note in checkpoint.notes:
        job.reporter.note(note)
    if not registry.load("task", task).recognises(checkpoint):
        raise UserError(
            f"{setting} is {model_id}, a {checkpoint.model_type} model that is not one for "
            f"{task}. Give one that is."
        )
    return checkpoint


def infer_task(checkpoint: Checkpoint) -> str:
    tasks = registry.names("task")
    for name in tasks:
        if registry.load("task", name).recognises(checkpoint):
            return name
    kind = ", ".join(checkpoint.config.get("architectures") or [checkpoint.model_type])
    raise UnsupportedError(
        f"No installed task recognises this checkpoint, a {kind}. If it can do one of these, "
        f"set model.task: {', '.join(tasks)}."
    )


def _eval_digest(job: Job) -> str:
    """Equal for jobs whose scores compare. Accuracies do, whatever the tokenizer."""
    examples = job.baseline_task.eval_examples
    labels = [example.label for example in examples]
    return (
        digests.of_examples(examples) if set(labels) == {UNLABELLED} else digests.of_values(labels)
    )[:16]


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
    has_teacher = any(algorithm.uses_unlabelled_rows for algorithm in algorithms.values())
    needs_labels = config.finetune.enabled is True or (job.plan.takes_steps and not has_teacher)
    if needs_labels and all(example.label == UNLABELLED for example in task.train_examples):
        raise UserError(
            "Training needs labelled rows, and the training data has none. Add a label column, "
            "or learn from the baseline alone: list distillation, with finetune.enabled=auto."
        )
    if config.gate.max_accuracy_drop is not None and all(
        example.label == UNLABELLED for example in task.eval_examples
    ):
        raise UserError("gate.max_accuracy_drop needs labelled evaluation rows. Add labels.")

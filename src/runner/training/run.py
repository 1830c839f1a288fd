"""What the two stages that train have in common."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from filelock import FileLock

from runner.config import TrainConfig
from runner.core import digests, hardware
from runner.networks.store import save_network
from runner.plugins import TaskModel
from runner.records.facts import Facts
from runner.records.result import Metrics
from runner.training.hooks import Hooks, Training
from runner.training.loop import train

if TYPE_CHECKING:
    from runner.job import Job

CHECKPOINTS_FOLDER = "checkpoints"


def uses_bf16(job: "Job", settings: TrainConfig) -> bool:
    if settings.precision == "auto":
        return hardware.trains_faster_in_bf16(job.config.device)
    return settings.precision == "bf16"


def training_key(job: "Job", model: TaskModel, settings: TrainConfig) -> dict[str, Any]:
    """Returns all that shapes a training run besides its starting network and its hooks."""
    steers_nothing = {"enabled", "eval_rows", "checkpoint_seconds", "start_from"}
    if settings.epochs != "auto":
        steers_nothing.add("auto_steps")
    return {
        "settings": settings.model_dump(exclude={"precision", *steers_nothing}),
        "examples": digests.of_examples(model.train_examples),
        "seed": job.config.seed,
        "device": job.config.device.partition(":")[0],
        "bf16": uses_bf16(job, settings),
        "code": digests.of_code(model.task),
    }


def new_training(job: "Job", model: TaskModel, network: Any, settings: TrainConfig) -> Training:
    device, bf16 = torch.device(job.config.device), uses_bf16(job, settings)

    def stored(name: str, shaped_by: Mapping[str, Any], write: Callable[[Path], None]) -> Path:
        context = {"device": device.type, "bf16": bf16}
        return job.stored(name, {"context": context, "settings": shaped_by}, write)

    examples = list(model.train_examples)
    return Training(
        network, model, settings, device, bf16, job.config.seed, job.reporter, examples, stored
    )


def train_and_save(
    job: "Job", stage: str, training: Training, hooks: Sequence[Hooks], output: Path
) -> Metrics:
    """Resumes where a job with the same key for this stage was interrupted."""
    section = "finetune" if stage == "baseline" else stage
    precision = "bf16" if training.bf16 else "f32"
    if section == "finetune":
        job.reporter.facts(Facts(finetune_precision=precision))
    else:
        job.reporter.facts(Facts(train_precision=precision))
    # Not in the cache, so that a job which has it turned off resumes too.
    folder = job.config.output_dir / CHECKPOINTS_FOLDER / job.keys[stage]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        training.checkpoint_folder = folder
        metrics = train(training, hooks, section)
        save_network(training.network, output)
        shutil.rmtree(folder, ignore_errors=True)
    return metrics

"""What the two stages that train have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner import digests, hardware
from runner.config import TrainConfig
from runner.job import Job

if TYPE_CHECKING:
    from runner.training.hooks import Training


def uses_bf16(job: Job, settings: TrainConfig) -> bool:
    if settings.precision == "auto":
        return hardware.has_bf16(job.config.device)
    return settings.precision == "bf16"


def training_key(job: Job, settings: TrainConfig) -> dict[str, Any]:
    """All that shapes a training run besides its starting network and its hooks."""
    return {
        "settings": settings.model_dump(exclude={"enabled", "precision"}),
        "examples": digests.of_examples(job.task.train_examples),
        "seed": job.config.seed,
        "device": job.config.device.partition(":")[0],
        "bf16": uses_bf16(job, settings),
        "code": [digests.of_code("runner.training"), digests.of_plugin(job.task)],
    }


def new_training(job: Job, network: Any, settings: TrainConfig) -> Training:
    import torch

    from runner.training.hooks import Training

    device, bf16 = torch.device(job.config.device), uses_bf16(job, settings)

    def stored(name: str, shaped_by: Mapping[str, Any], write: Callable[[Path], None]) -> Path:
        context = {"network": job.keys["baseline"], "device": device.type, "bf16": bf16}
        return job.stored(name, {"context": context, "settings": shaped_by}, write)

    examples = list(job.task.train_examples)
    return Training(
        network, job.task, settings, device, bf16, job.config.seed, job.reporter, examples, stored
    )

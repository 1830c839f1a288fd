"""The dense model that everything is compared with, fine-tuned if the checkpoint has no head."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.core import digests
from runner.core.result import Metrics
from runner.job import Job
from runner.plugins import UNLABELLED, Stage
from runner.stages.training_run import new_training, train_and_save, training_key
from runner.tasks.classification import Classification

PLUGIN_EPOCHS = 2  # where no held-out rows can say when to stop


class Baseline(Stage):
    def settings(self, job: Job) -> Mapping[str, Any]:
        task = job.baseline_task
        return {
            "checkpoint": job.baseline_checkpoint.digest,
            "allows_unused_weights": job.baseline_checkpoint.allows_unused_weights,
            "task": task.export_task,
            "labels": task.labels,
            "new_head": task.needs_new_head,
            "finetune": training_key(job, task, job.config.finetune) if _fine_tunes(job) else None,
            "code": digests.of_code(task),
        }

    def run(self, job: Job, output: Path) -> Metrics:
        import torch

        from runner.models.batch_norm import batch_norms
        from runner.models.store import count_parameters, save_network
        from runner.training.finetune import FineTune, automatic_learning_rate

        def load_network() -> Any:
            torch.manual_seed(job.config.seed)
            return job.baseline_task.load_network()

        network = load_network()
        metrics: Metrics = {"baseline_parameters": count_parameters(network)}
        if not _fine_tunes(job):
            save_network(network, output)
            return metrics
        settings, task = job.config.finetune, job.baseline_task
        # Where the head already suits the features, a batch's own statistics would upset them.
        has_fitted_head = settings.linear_probe or not task.needs_new_head
        frozen = settings.learning_rate == "auto" and has_fitted_head and bool(batch_norms(network))
        if settings.learning_rate == "auto":
            rate = automatic_learning_rate(network, frozen_batch_norm=frozen)
            settings = settings.model_copy(update={"learning_rate": rate})
        if settings.epochs == "auto" and not isinstance(task, Classification):
            settings = settings.model_copy(update={"epochs": PLUGIN_EPOCHS})
        training = new_training(job, task, network, settings)
        training.freezes_batch_norm = frozen
        training.examples = [row for row in training.examples if row.label != UNLABELLED]
        # A plugin's task may have outputs and labels that are not classes.
        hooks = [FineTune(settings, load_network)] if isinstance(task, Classification) else []
        return metrics | train_and_save(job, "baseline", training, hooks, output)


def _fine_tunes(job: Job) -> bool:
    return job.baseline_task.needs_new_head or job.config.finetune.enabled is True

"""The dense model that everything is compared with, fine-tuned if the checkpoint has no head."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner import digests
from runner.job import Job
from runner.plugins import UNLABELLED, Stage
from runner.result import Metrics
from runner.training.setup import new_training, train_and_save, training_key


class Baseline(Stage):
    def settings(self, job: Job) -> Mapping[str, Any]:
        task = job.baseline_task
        return {
            "checkpoint": job.baseline_checkpoint.digest,
            "task": task.export_task,
            "labels": task.labels,
            "new_head": task.needs_new_head,
            "finetune": training_key(job, task, job.config.finetune) if _fine_tunes(job) else None,
            "code": [digests.of_code("runner.models"), digests.of_plugin(task)],
        }

    def run(self, job: Job, output: Path) -> Metrics:
        import torch

        from runner.models.store import count_parameters, save_network

        torch.manual_seed(job.config.seed)
        network = job.baseline_task.load_network()
        metrics: Metrics = {"baseline_parameters": count_parameters(network)}
        if not _fine_tunes(job):
            save_network(network, output)
            return metrics
        training = new_training(job, job.baseline_task, network, job.config.finetune)
        training.examples = [row for row in training.examples if row.label != UNLABELLED]
        return metrics | train_and_save(job, "baseline", training, [], output)


def _fine_tunes(job: Job) -> bool:
    return job.baseline_task.needs_new_head or job.config.finetune.enabled is True

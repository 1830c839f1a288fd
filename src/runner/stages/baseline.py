"""The dense model that everything is compared with, fine-tuned if the checkpoint has no head."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner import digests
from runner.job import Job
from runner.plugins import UNLABELLED, Stage
from runner.result import Metrics
from runner.training.setup import new_training, training_key


class Baseline(Stage):
    def settings(self, job: Job) -> Mapping[str, Any]:
        return {
            "checkpoint": job.checkpoint.digest,
            "task": job.task.export_task,
            "labels": job.task.labels,
            "new_head": job.task.needs_new_head,
            "finetune": training_key(job, job.config.finetune) if _fine_tunes(job) else None,
            "code": [digests.of_code("runner.models"), digests.of_plugin(job.task)],
        }

    def run(self, job: Job, output: Path) -> Metrics:
        import torch

        from runner.models.store import count_parameters, save_network
        from runner.training.loop import train

        torch.manual_seed(job.config.seed)
        network = job.task.load_network()
        metrics: Metrics = {"baseline_parameters": count_parameters(network)}
        if _fine_tunes(job):
            training = new_training(job, network, job.config.finetune)
            training.examples = [row for row in training.examples if row.label != UNLABELLED]
            job.reporter.environment(finetune_precision="bf16" if training.bf16 else "f32")
            metrics |= train(training, [], "finetune")
        save_network(network, output)
        return metrics


def _fine_tunes(job: Job) -> bool:
    return job.task.needs_new_head or job.config.finetune.enabled is True

"""One training run, with the hooks of every algorithm that trains."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner import digests
from runner.job import Job
from runner.plugins import Stage
from runner.result import Metrics
from runner.training.setup import new_training, training_key


class Train(Stage):
    inputs = ("baseline",)

    def settings(self, job: Job) -> Mapping[str, Any]:
        return training_key(job, job.config.train) | {
            "algorithms": {
                name: [job.config.algorithm[name], digests.of_plugin(algorithm)]
                for name, algorithm in job.plan.training.items()
            },
            "derived_rows": job.task.transfer_digest(),
        }

    def run(self, job: Job, output: Path) -> Metrics:
        import torch

        from runner.models.store import load_network, save_network
        from runner.training.loop import train

        network = load_network(
            job.outputs["baseline"], trust_remote_code=job.config.model.trust_remote_code
        )
        training = new_training(job, network, job.config.train)
        job.reporter.environment(train_precision="bf16" if training.bf16 else "f32")
        torch.manual_seed(job.config.seed)
        # By name, so that the order in which they were listed changes nothing.
        hooks = [job.plan.training[name].hooks() for name in sorted(job.plan.training)]
        metrics = train(training, hooks, "train")
        save_network(network, output)
        return metrics

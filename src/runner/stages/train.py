"""One training run, with the hooks of every algorithm that trains."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from runner.core import digests
from runner.job import Job
from runner.measure.latency_table import Latencies
from runner.plugins import Stage
from runner.records.result import Metrics
from runner.training import calibration, earlier_job
from runner.training.held_out import set_aside
from runner.training.hooks import Source
from runner.training.run import new_training, train_and_save, training_key


class Train(Stage):
    inputs = ("baseline", "profile")

    def preflight(self, job: Job) -> None:
        if folder := job.config.train.start_from:
            earlier_job.check(job, folder)

    def settings(self, job: Job) -> Mapping[str, Any]:
        earlier = job.config.train.start_from
        return training_key(job, job.model, job.config.train) | {
            "start_from": earlier and earlier_job.digest(earlier),
            "checkpoint": [job.checkpoint.digest, job.family_digest()],
            "algorithms": {
                name: [job.config.algorithm[name], digests.of_code(algorithm), algorithm.digest()]
                for name, algorithm in job.plan.training.items()
            },
            "calibration": calibration.key(job, job.plan.training.values()),
            "derived_rows": job.model.transfer_digest(),
            "set_aside": digests.of_values(list(set_aside(job).rows)),
        }

    def run(self, job: Job, output: Path) -> Metrics:
        load_baseline = partial(job.load_network, "baseline")
        torch.manual_seed(job.config.seed)
        network = load_baseline() if job.model is job.baseline else job.model.load_network()
        has_student = job.model is not job.baseline
        for algorithm in job.plan.training.values():
            if (student := algorithm.build_student(network)) is not None:
                student.config = network.config  # which names its labels in the delivered folder
                network, has_student = student, True
        training = new_training(job, job.model, network, job.config.train)
        training.set_aside = frozenset(set_aside(job).rows)
        training.examples = training.rows_for(job.model)
        training.has_student = has_student
        training.max_steps = job.config.train.max_steps
        if earlier := job.config.train.start_from:
            is_prunable = any(algorithm.needs_family for algorithm in job.plan.training.values())
            training.go_on = partial(earlier_job.restore, network, earlier, is_prunable=is_prunable)
            # The earlier job may have ended within an epoch, so this one draws other rows.
            training.seed = int(earlier_job.digest(earlier)[:7], 16)
        training.baseline = Source(job.keys["baseline"], job.baseline, load_baseline)
        training.calibration = lambda: calibration.batches(job, job.plan.training.values())
        training.takes_steps = job.plan.takes_steps
        if "profile" in job.outputs:
            training.latencies = Latencies.load(job.outputs["profile"])
        # By name, so that the order in which they were listed changes nothing.
        hooks = [job.plan.training[name].hooks() for name in sorted(job.plan.training)]
        return train_and_save(job, "train", training, hooks, output)

"""The dense model that everything is compared with, fine-tuned if the checkpoint has no head."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from runner.core import digests
from runner.job import Job
from runner.networks.batch_norm import batch_norms
from runner.networks.store import count_parameters, save_network
from runner.plugins import Stage
from runner.records.result import Metrics
from runner.training.finetune import FineTune, automatic_learning_rate
from runner.training.held_out import HeldOut, held_out_of_fine_tune
from runner.training.run import new_training, train_and_save, training_key


class Baseline(Stage):
    def settings(self, job: Job) -> Mapping[str, Any]:
        task, baseline = job.task, job.baseline
        return {
            "checkpoint": [job.baseline_checkpoint.digest, job.baseline_checkpoint.config],
            "allows_unused_weights": job.baseline_checkpoint.allows_unused_weights,
            "task": type(task).__name__,
            "labels": task.labels,
            "new_head": baseline.needs_new_head,
            "finetune": training_key(job, baseline, job.config.finetune)
            if job.fine_tunes
            else None,
            "code": digests.of_code(task),
        }

    def run(self, job: Job, output: Path) -> Metrics:
        def load_network() -> Any:
            torch.manual_seed(job.config.seed)
            return job.baseline.load_network()

        network = load_network()
        metrics: Metrics = {"baseline_parameters": count_parameters(network)}
        if not job.fine_tunes:
            save_network(network, output)
            return metrics
        settings, baseline = job.config.finetune, job.baseline
        # Where the head already suits the features, a batch's own statistics would upset them.
        has_fitted_head = settings.linear_probe or not baseline.needs_new_head
        frozen = settings.learning_rate == "auto" and has_fitted_head and bool(batch_norms(network))
        if settings.learning_rate == "auto":
            rate = automatic_learning_rate(network, frozen_batch_norm=frozen)
            settings = settings.model_copy(update={"learning_rate": rate})
        training = new_training(job, baseline, network, settings)
        training.freezes_batch_norm = frozen
        training.examples = [row for row in training.examples if row.is_labelled]
        fine_tune = FineTune(settings, load_network)
        metrics |= train_and_save(job, "baseline", training, [fine_tune], output)
        # A checkpoint that came with a head for these labels may have been trained on any row.
        if baseline.needs_new_head and not fine_tune.has_seen_held_out:
            examples = baseline.train_examples
            if places := held_out_of_fine_tune(examples, settings.holdout_fraction, training.seed):
                HeldOut.of(examples, places).save(output)
        return metrics

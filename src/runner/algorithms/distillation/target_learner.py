"""Distillation towards the logits that a task works out itself, in place of a teacher's."""

from dataclasses import replace

import torch

from runner.algorithms.distillation.distiller import (
    add_divergence,
    give_the_student_a_head_start,
    lower_the_rate,
)
from runner.algorithms.distillation.settings import DistillationSettings
from runner.data.sampling import sample_each_label
from runner.records.result import Metrics
from runner.training import linear_probe
from runner.training.finetune import HEAD_GAIN
from runner.training.hooks import Hooks, Step, Training

PROBE_ROWS = 4000


class TargetLearner(Hooks):
    def __init__(self, settings: DistillationSettings) -> None:
        self._settings = settings

    def prepare(self, training: Training) -> None:
        training.examples += training.task_model.transfer_examples_without(training.set_aside, 0)
        lower_the_rate(training)

    def start(self, training: Training) -> None:
        with training.reporter.phase("teacher"):
            assert training.task.target_source
            self._targets = training.task.target_source.targets(training)
        if training.task_model.needs_new_head and not (training.first_step or training.go_on):
            self._fit_the_head(training)
        give_the_student_a_head_start(training)

    def _fit_the_head(self, training: Training) -> None:
        """A random head's first gradients would wreck the features that it should learn from."""
        if layer := linear_probe.find_head(training):
            classes = self._targets.logits.argmax(-1).tolist()
            places = sample_each_label(classes, PROBE_ROWS, training.seed)
            rows = [replace(training.examples[place], label=classes[place]) for place in places]
            features = linear_probe.features_of(training, layer, rows)
            penalty = linear_probe.USUAL_INVERSE_PENALTY
            head = linear_probe.fit(training.task, layer, features, rows, penalty, HEAD_GAIN)
            layer.load_state_dict(head)

    def after_forward(self, training: Training, step: Step) -> None:
        logits = torch.from_numpy(self._targets.logits[step.rows]).to(training.device)
        losses = add_divergence(training, step, logits, self._settings)
        step.logged |= {name: loss.item() for name, loss in losses.items()}

    def finish(self, training: Training) -> Metrics:
        return self._targets.metrics

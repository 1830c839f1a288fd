"""The distillation losses, and the hooks that add them."""

import math

import torch
from torch.nn import functional

from runner.algorithms.distillation import DistillationSettings
from runner.algorithms.distillation.teacher import hidden_states, open_teacher
from runner.training.hooks import Hooks, Step, Training


class Distiller(Hooks):
    def __init__(self, settings: DistillationSettings) -> None:
        self._settings = settings

    def prepare(self, training: Training) -> None:
        settings = self._settings
        if extra := training.task.transfer_examples(settings.spans_per_row):
            training.examples += extra
            training.reporter.note(f"The teacher also labels {len(extra)} spans of training rows.")
        depth = training.network.config.num_hidden_layers
        count = min(settings.hidden_layers, depth) if settings.hidden_weight else 0
        self._layers = [math.ceil(depth * (number + 1) / count) for number in range(count)]
        training.needs_hidden_states |= bool(self._layers)

    def start(self, training: Training) -> None:
        self._teacher = open_teacher(training, self._layers, self._settings.max_stored_gb * 1e9)

    def after_forward(self, training: Training, step: Step) -> None:
        settings = self._settings
        logits, hidden = self._teacher(step.rows)
        losses = {
            "task_loss": step.loss,
            "distillation_loss": logit_loss(step.outputs.logits, logits, settings.temperature),
        }
        step.loss = (1 - settings.alpha) * step.loss + settings.alpha * losses["distillation_loss"]
        if self._layers:
            student = hidden_states(step.outputs, step.inputs, self._layers)
            losses["hidden_loss"] = hidden_loss(student, hidden)
            step.loss = step.loss + settings.hidden_weight * losses["hidden_loss"]
        step.logged |= {name: loss.item() for name, loss in losses.items()}


def logit_loss(student: torch.Tensor, teacher: torch.Tensor, temperature: float) -> torch.Tensor:
    """T^2 x KL(teacher || student), averaged over the batch."""
    student, teacher = (
        (logits.float() / temperature).log_softmax(-1) for logits in (student, teacher)
    )
    divergence = functional.kl_div(student, teacher, reduction="batchmean", log_target=True)
    return temperature**2 * divergence


def hidden_loss(student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
    """Squared error over [token, layer, feature], relative to each layer's own scale."""
    student, teacher = student.float(), teacher.float()
    return ((student - teacher).square().mean((0, 2)) / teacher.square().mean((0, 2))).mean()

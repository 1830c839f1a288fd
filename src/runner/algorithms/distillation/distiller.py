"""The distillation losses, and the hooks that add them."""

import math
from collections.abc import Sequence

import torch
from torch.nn import functional

from runner.algorithms.distillation.settings import DistillationSettings
from runner.algorithms.distillation.teacher import NetworkOutputs, open_teacher
from runner.data.batching import chunks, join_batches
from runner.data.sampling import sample
from runner.measure.quality import measure_rows
from runner.networks.calling import logits_of
from runner.training.hooks import Hooks, Source, Step, Training

FITTED_ROWS = 256
RIDGE = 0.01
STUDENT_HEAD_START = 0.15  # the share of the steps in which a student learns the task, uncut
# With no hidden states to steady it, a text student can collapse to one class at a recipe's rate.
RATE_SHARE_ON_LOGITS = 1 / 3


class Distiller(Hooks):
    def __init__(self, settings: DistillationSettings, teacher: Source | None) -> None:
        self._settings, self._source = settings, teacher

    def prepare(self, training: Training) -> None:
        source, spans = self._source or training.baseline, self._settings.spans_per_row
        if extra := training.task_model.transfer_examples_without(training.set_aside, spans):
            training.examples += extra
            training.reporter.note(
                f"The teacher labels {len(extra):,} more rows to train on. They are made from "
                "parts of the training rows, or come from data.unlabelled."
            )
        examples = training.examples
        if source.task_model is not training.task_model:
            examples = [
                *training.rows_for(source.task_model),
                *source.task_model.transfer_examples_without(training.set_aside, spans),
            ]
        self._live = NetworkOutputs(source, examples, training)
        student = Source("", training.task_model, lambda: training.network)
        self._student = NetworkOutputs(student, training.examples, training)

    def start(self, training: Training) -> None:
        if self._settings.hidden_weight:
            self._pair_layers(training)
        if self._is_unsteady(training):
            lower_the_rate(training)
        training.needs_hidden_states |= bool(self._student.layers)
        self._teacher = open_teacher(self._live, training, self._settings.max_stored_gb * 1e9)
        self._projections = []
        # Another model's hidden states have their own width and basis.
        if self._settings.teacher or training.has_student:
            self._check_teacher(training)
            self._projections = self._fit_projections(training)
            training.extras |= {f"projection.{n}": p for n, p in enumerate(self._projections)}
        give_the_student_a_head_start(training)

    def after_forward(self, training: Training, step: Step) -> None:
        settings = self._settings
        logits, hidden = self._teacher(step.rows)
        losses = add_divergence(training, step, logits, settings)
        if self._student.layers:
            student = [torch.cat(rows) for rows in self._student.states(step.outputs, step.rows)]
            if self._projections:
                with training.autocast():
                    student = list(map(_project, student, self._projections))
            losses["hidden_loss"] = hidden_loss(student, [torch.cat(rows) for rows in hidden])
            step.loss = step.loss + settings.hidden_weight * losses["hidden_loss"]
        step.logged |= {name: loss.item() for name, loss in losses.items()}

    def _is_unsteady(self, training: Training) -> bool:
        """Whether a text student learns from logits alone. Search tasks have richer losses."""
        is_text = training.predictor.length_unit == "tokens"
        has_logits_alone = not (self._student.layers or training.task.recipes.needs_teacher)
        return training.has_student and is_text and has_logits_alone

    def _pair_layers(self, training: Training) -> None:
        models = (self._student, self._live)
        counts = [model.token_counts() for model in models]
        if not all(counts):
            training.reporter.note(
                "One of the two models shows no hidden states, so only logits are matched."
            )
            return
        wanted = min(self._settings.hidden_layers, *(len(tokens) - 1 for tokens in counts))
        layers = [
            [math.ceil((len(tokens) - 1) * (number + 1) / wanted) for number in range(wanted)]
            for tokens in counts
        ]
        ours, theirs = (
            [tokens[n] for n in own] for tokens, own in zip(counts, layers, strict=True)
        )
        if ours == theirs and self._student.lengths() == self._live.lengths():
            self._student.layers, self._live.layers = layers
        else:
            training.reporter.note(
                "The teacher splits its input into other tokens than the student does, so only "
                "their logits are matched."
            )

    def _check_teacher(self, training: Training) -> None:
        labelled = [n for n, row in enumerate(training.examples) if row.is_labelled]
        if not (rows := sample(labelled, FITTED_ROWS, training.seed)):
            return
        places = chunks(range(len(rows)), 32)
        found = (self._teacher(part)[0].cpu().numpy() for part in chunks(rows, 32))
        logits = join_batches(places, found)
        examples = [training.examples[row] for row in rows]
        scores = measure_rows(training.task, logits, examples)
        if scores["loss"] > measure_rows(training.task, logits * 0, examples)["loss"]:
            training.reporter.warn(
                "The teacher does worse on the training rows than an even guess. Check that it "
                "was trained on this task, with its classes in the printed order.",
                "teacher_is_poor",
            )

    def _fit_projections(self, training: Training) -> list[torch.nn.Parameter]:
        """Fits them by least squares, so that the first steps do not wreck the student."""
        if not self._student.layers:
            return []
        layers = range(len(self._student.layers))
        grams, products = ([torch.zeros(()) for _ in layers] for _ in range(2))
        rows = sample(range(len(training.examples)), FITTED_ROWS, training.seed)
        for part in chunks(rows, training.settings.batch_size):
            ours, theirs = self._student(part)[1], self._teacher(part)[1]
            for layer in layers:
                inputs = functional.pad(torch.cat(ours[layer]).float(), (0, 1), value=1)
                grams[layer] = grams[layer] + inputs.T @ inputs
                products[layer] = products[layer] + inputs.T @ torch.cat(theirs[layer]).float()
        for gram in grams:
            gram.diagonal().add_(RIDGE * gram.diagonal().median())
        fitted = map(torch.linalg.solve, grams, products)
        return [torch.nn.Parameter(projection.contiguous()) for projection in fitted]


def lower_the_rate(training: Training) -> None:
    rate = RATE_SHARE_ON_LOGITS * float(training.settings.learning_rate)
    training.settings = training.settings.model_copy(update={"learning_rate": rate})


def give_the_student_a_head_start(training: Training) -> None:
    if training.has_student and not training.go_on:
        training.pruning_from_step = int(STUDENT_HEAD_START * training.total_steps)
        # Ranges calibrated on an untrained student would not fit it for long.
        training.quantizers_from_step = max(
            training.quantizers_from_step, training.total_steps // 2
        )


def add_divergence(
    training: Training, step: Step, logits: torch.Tensor, settings: DistillationSettings
) -> dict[str, torch.Tensor]:
    """Mixes the divergence from these logits into the step's loss, and returns both parts."""
    task, own = training.task, logits_of(training.predictor, step.outputs, step.inputs)
    logits = logits[:, : own.shape[1]] if own.ndim > 2 else logits  # to this batch's length
    divergence = task.teacher_divergence(own, logits, settings.temperature, step.inputs)
    losses = {"task_loss": step.loss, "distillation_loss": divergence}
    if (task_weight := settings.task_weight) is None:
        task_weight = (1 - settings.alpha) * task.recipes.label_weight
    step.loss = task_weight * step.loss + settings.alpha * divergence
    return losses


def _project(states: torch.Tensor, projection: torch.Tensor) -> torch.Tensor:
    return states.float() @ projection[:-1] + projection[-1]


def hidden_loss(student: Sequence[torch.Tensor], teacher: Sequence[torch.Tensor]) -> torch.Tensor:
    """Returns the mean over layers of the squared error, relative to each layer's own scale."""
    errors = [
        functional.mse_loss(ours.float(), theirs.float()) / theirs.float().square().mean()
        for ours, theirs in zip(student, teacher, strict=True)
    ]
    return torch.stack(errors).mean()

"""The one training loop: the dense fine-tune and the algorithms hook into it."""

import math
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from runner.config import TrainConfig
from runner.core.errors import UserError
from runner.core.memory import release_freed_memory, reuse_freed_memory
from runner.data.batching import chunks, shuffled_batches
from runner.networks.batch_norm import batch_norms
from runner.networks.calling import forward, logits_of
from runner.plugins import Example, Task
from runner.records.result import Metrics
from runner.training.checkpoints import Checkpoints
from runner.training.hooks import Hooks, Step, Training
from runner.training.monitor import Monitor

FEWEST_AUTO_EPOCHS = 2
SECONDS_BETWEEN_RELEASES = 15
SHORT_ROW_TOKENS = 128
# Where transformers keeps the rates that no Dropout module holds.
DROPOUT_ATTRIBUTES = ("dropout", "dropout_prob", "drop_prob")


def train(training: Training, hooks: Sequence[Hooks], section: str) -> Metrics:
    """Trains `training.network` in place. `section` is `finetune` or `train`, for messages."""
    network, reporter = training.network.to(training.device), training.reporter
    reuse_freed_memory()
    for hook in hooks:
        hook.prepare(training)
    if training.go_on:
        training.go_on()
    _configure(training)
    monitor = Monitor(training, section)
    checkpoints = Checkpoints(training, hooks, monitor)
    training.first_step = checkpoints.last_step
    for hook in hooks:
        hook.start(training)
    training.refresh_optimizer()

    # After the hooks, so that a run is the same whether or not they found their work stored.
    torch.manual_seed(training.seed)
    batches = _batches(training)
    if training.first_step:
        checkpoints.restore()
    elif batches:
        monitor.evaluate(0)
    title = "Training" if section == "train" else "Fine-tuning"
    released = time.monotonic()
    for number in range(training.first_step, len(batches)):
        reporter.progress(title, number, training.total_steps)
        for hook in hooks:
            hook.before_step(training, number)
        network.train()
        for norm in batch_norms(network) if training.freezes_batch_norm else ():
            norm.eval()
        monitor.log(number, _step(training, hooks, number, batches[number], section))
        done = number + 1
        ends_epoch, is_last = done % training.steps_per_epoch == 0, done == training.total_steps
        if ends_epoch or is_last:
            monitor.evaluate(done)
        if is_last:
            break
        checkpoints.save_if_due(done, ends_epoch=ends_epoch)
        if time.monotonic() - released > SECONDS_BETWEEN_RELEASES:
            release_freed_memory()
            released = time.monotonic()

    metrics: Metrics = {f"{section}/steps": training.total_steps}
    for hook in hooks:
        metrics |= hook.finish(training)
    network.cpu().eval()
    return metrics


def planned_epochs(
    settings: TrainConfig,
    task: Task,
    examples: Sequence[Example],
    fewest: int = 1,
    most: int = Training.max_epochs,
) -> int:
    if settings.epochs != "auto":
        return settings.epochs
    steps = float(settings.auto_steps)
    if usual := task.recipes.usual_length:
        steps *= min(usual / statistics.fmean(row.length for row in examples), 1)
    epochs = round(steps / math.ceil(len(examples) / settings.rows_per_step))
    return max(min(epochs, most), FEWEST_AUTO_EPOCHS, fewest)


def _configure(training: Training) -> None:
    network, settings = training.network, training.settings
    training.steps_per_epoch = math.ceil(len(training.examples) / settings.rows_per_step)
    bounds = training.min_epochs, training.max_epochs
    epochs = planned_epochs(settings, training.task, training.examples, *bounds)
    training.total_steps = epochs * training.steps_per_epoch if training.takes_steps else 0
    training.total_steps = min(training.total_steps, training.max_steps or training.total_steps)
    training.warmup_steps = int(training.total_steps * settings.warmup_fraction)
    training.decay_step = training.warmup_steps

    if hasattr(network, "freeze_feature_encoder"):
        network.freeze_feature_encoder()
    for module in network.modules():
        if isinstance(module, torch.nn.Embedding) and settings.freeze_embeddings:
            module.requires_grad_(False)
        if settings.dropout is not None:
            for name in ("p",) if isinstance(module, torch.nn.Dropout) else DROPOUT_ATTRIBUTES:
                if isinstance(getattr(module, name, None), int | float):
                    setattr(module, name, settings.dropout)
    training.refresh_optimizer()


def _batches(training: Training) -> list[list[int]]:
    generator = random.Random(training.seed)
    lengths = [example.length for example in training.examples]
    batches: list[list[int]] = []
    while len(batches) < training.total_steps:
        batches += shuffled_batches(lengths, training.settings.rows_per_step, generator)
    return batches[: training.total_steps]


def _step(
    training: Training, hooks: Sequence[Hooks], number: int, rows: list[int], section: str
) -> dict[str, float]:
    logged = defaultdict[str, float](float)
    for part in chunks(rows, training.settings.batch_size):
        step = _forward(training, number, part, rows)
        for hook in hooks:
            hook.after_forward(training, step)
        share, loss = len(part) / len(rows), step.loss + step.compression_loss
        (loss * share).backward()
        compresses = hooks and section == "train"
        penalty = {"compression_loss": step.compression_loss.item()} if compresses else {}
        for name, value in ({"loss": loss.item()} | penalty | step.logged).items():
            logged[name] += value * share
    step.logged = dict(logged)

    parameters = training.parameters().values()
    norm = torch.nn.utils.clip_grad_norm_(parameters, training.settings.max_grad_norm)
    if not (math.isfinite(logged["loss"]) and norm.isfinite()):
        raise UserError(
            f"Training diverged at step {number}: the loss or its gradient is NaN or infinite. "
            f"Lower {section}.learning_rate, which is {training.settings.learning_rate}."
        )
    for hook in hooks:
        hook.after_backward(training, step)

    rate = _learning_rate(training, number)
    for group in training.optimizer.param_groups:
        group["lr"] = rate
    training.optimizer.step()
    training.optimizer.zero_grad()
    for hook in hooks:
        hook.after_step(training, step)
    return step.logged | {"learning_rate": rate}


def _forward(training: Training, number: int, part: list[int], rows: list[int]) -> Step:
    task, inputs = training.task, training.inputs(part)
    with training.autocast(), _attention_kernel(training, part):
        outputs = forward(training.network, inputs, hidden_states=training.needs_hidden_states)
    logits = logits_of(training.predictor, outputs, inputs)
    loss = logits.sum() * 0
    if known := [place for place, row in enumerate(part) if training.examples[row].is_labelled]:
        labels = task.stack_labels([training.examples[part[place]] for place in known])
        # Weighted so that the parts add up to the mean over the step's labelled rows.
        in_step = sum(training.examples[row].is_labelled for row in rows)
        weight = len(known) * len(rows) / (in_step * len(part))
        loss = weight * task.loss(logits[known], torch.from_numpy(labels).to(training.device))
    return Step(number, part, inputs, outputs, loss, torch.zeros_like(loss))


def _attention_kernel(training: Training, rows: list[int]) -> AbstractContextManager[object]:
    """On short rows in bf16, the CPU's fused kernel takes three times as long as the plain one."""
    if training.bf16 and training.device.type == "cpu":
        lengths = training.predictor.hidden_lengths([training.examples[row] for row in rows])
        if lengths and max(lengths) <= SHORT_ROW_TOKENS:
            return sdpa_kernel(SDPBackend.MATH)
    return nullcontext()


def _learning_rate(training: Training, number: int) -> float:
    total, rising = training.total_steps, training.warmup_steps
    falling = (total - number) / max(total - training.decay_step, 1)
    peak = training.settings.learning_rate
    if width := training.settings.rate_for_width:
        peak *= min(width / getattr(training.network.config, "hidden_size", width), 1) ** 2
    return peak * min((number + 1) / max(rising, 1), 1, falling)

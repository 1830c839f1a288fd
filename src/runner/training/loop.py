"""The one training loop: the dense fine-tune runs it bare, and algorithms hook into it."""

import math
import random
from collections.abc import Sequence

import torch

from runner.errors import UserError
from runner.measure.memory import release_freed_memory
from runner.result import Metrics
from runner.training.batching import shuffled_batches
from runner.training.hooks import Hooks, Step, Training

# epochs=auto: as many as give about this many steps, within these bounds.
AUTO_STEPS = 1800
AUTO_EPOCHS = (2, 10)
STEPS_BETWEEN_RELEASES = 10


def train(training: Training, hooks: Sequence[Hooks], section: str) -> Metrics:
    """Trains `training.network` in place. `section` is `finetune` or `train`, for messages."""
    network, settings = training.network.to(training.device), training.settings
    for hook in hooks:
        hook.prepare(training)
    _configure(training)
    for hook in hooks:
        hook.start(training)

    # After the hooks, so that a run is the same whether or not they found their work stored.
    torch.manual_seed(training.seed)
    generator = random.Random(training.seed)
    lengths = [example.length for example in training.examples]
    batches = [
        rows
        for _ in range(training.total_steps // training.steps_per_epoch)
        for rows in shuffled_batches(lengths, settings.batch_size, generator)
    ]
    title, prefix = ("Training", "") if section == "train" else ("Fine-tuning", f"{section}/")
    network.train()
    for number, rows in enumerate(training.reporter.track(title, batches)):
        logged = _step(training, hooks, number, rows, section)
        training.reporter.step(number, {prefix + name: value for name, value in logged.items()})
        if number % STEPS_BETWEEN_RELEASES == 0:
            release_freed_memory()

    metrics: Metrics = {f"{section}/steps": len(batches)}
    for hook in hooks:
        metrics |= hook.finish(training)
    network.cpu().eval()
    return metrics


def _configure(training: Training) -> None:
    network, settings = training.network, training.settings
    training.steps_per_epoch = math.ceil(len(training.examples) / settings.batch_size)
    epochs = settings.epochs
    if epochs == "auto":
        fewest, most = AUTO_EPOCHS
        epochs = min(max(round(AUTO_STEPS / training.steps_per_epoch), fewest), most)
    training.total_steps = epochs * training.steps_per_epoch

    for module in network.modules():
        if isinstance(module, torch.nn.Embedding) and settings.freeze_embeddings:
            module.requires_grad_(False)
        if isinstance(module, torch.nn.Dropout) and settings.dropout is not None:
            module.p = settings.dropout
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    training.optimizer = torch.optim.AdamW(groups, lr=settings.learning_rate, fused=True)


def _step(
    training: Training, hooks: Sequence[Hooks], number: int, rows: list[int], section: str
) -> dict[str, float]:
    network, optimizer = training.network, training.optimizer
    inputs = training.inputs(rows)
    labels = torch.tensor([training.examples[row].label for row in rows], device=training.device)
    with training.autocast():
        outputs = network(**inputs, output_hidden_states=training.needs_hidden_states)
    task_loss = training.task.loss(outputs.logits.float(), labels)
    step = Step(number, rows, inputs, outputs, task_loss, torch.zeros_like(task_loss))
    for hook in hooks:
        hook.after_forward(training, step)

    loss = step.loss + step.compression_loss
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(network.parameters(), training.settings.max_grad_norm)
    if not (loss.isfinite() and norm.isfinite()):
        raise UserError(
            f"Training diverged at step {number}: the loss or its gradient is NaN or infinite. "
            f"Lower {section}.learning_rate, which is {training.settings.learning_rate}."
        )
    for hook in hooks:
        hook.after_backward(training, step)

    rate = _learning_rate(training, number)
    for group in optimizer.param_groups:
        group["lr"] = rate
    optimizer.step()
    optimizer.zero_grad()
    for hook in hooks:
        hook.after_step(training, step)
    penalty = {"compression_loss": step.compression_loss.item()} if hooks else {}
    return {"loss": loss.item(), "learning_rate": rate} | penalty | step.logged


def _learning_rate(training: Training, number: int) -> float:
    total = training.total_steps
    rising = int(total * training.settings.warmup_fraction)
    share = (number + 1) / rising if number < rising else (total - number) / (total - rising)
    return training.settings.learning_rate * share

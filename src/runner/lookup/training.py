"""Trains the look-up student on a teacher's logits, and on labels where rows have them."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from runner.core.events import Reporter
from runner.lookup.network import LookupNetwork
from runner.lookup.rows import IDS
from runner.plugins import Example, Task

STEP_ROWS, STEP_TOKENS = 256, 16_000  # long rows get smaller steps
FEWEST_STEPS, WARMUP_SHARE = 200, 0.05
SHORTEST_THINNED = 4
RARITY_POWER = 0.5  # a class with a hundredth of another's rows is drawn a tenth as often


@dataclass(frozen=True)
class Regime:
    epochs: int  # over the real rows
    most_tokens: float  # in all the steps together
    real_share: float  # of a step's rows. The others are altered ones
    length_power: float  # 1: an altered row is drawn in proportion to its length. 0: all alike
    dropped_tokens: float  # of a real row's
    dropout: float
    temperature: float
    label_weight: float
    head_rate: float
    weight_decay: float
    table_rate: float
    bigram_rate: float


# Where a few phrasings make up each class, as with intents, it pays to learn the rows closely.
CLOSE = Regime(
    epochs=26,
    most_tokens=12e6,
    real_share=3 / 8,
    length_power=1,
    dropped_tokens=0.2,
    dropout=0.3,
    temperature=2,
    label_weight=0.5,
    head_rate=3e-3,
    weight_decay=0.05,
    table_rate=1e-2,
    bigram_rate=1e-2,
)
# Where words alone cannot explain the labels, as with sentiment, that would only memorize them.
LOOSE = Regime(
    epochs=6,
    most_tokens=3e6,
    real_share=3 / 32,
    length_power=0,
    dropped_tokens=0.4,
    dropout=0.5,
    temperature=4,
    label_weight=0.2,
    head_rate=1e-3,
    weight_decay=1,
    table_rate=2e-2,
    bigram_rate=5e-4,
)
REGIMES = (CLOSE, LOOSE)


@dataclass(frozen=True)
class Lessons:
    real: Sequence[Example]
    altered: Sequence[Example]
    teacher: np.ndarray  # logits for `real` and then for `altered`. NaN where it was not run


def train(
    network: LookupNetwork,
    task: Task,
    lessons: Lessons,
    regime: Regime,
    most_steps: int,
    seed: int,
    reporter: Reporter,
) -> None:
    real, targets = lessons.real, torch.from_numpy(lessons.teacher)
    ids = [np.array(row.features[IDS]) for row in (*real, *lessons.altered)]
    generator = np.random.default_rng(seed)
    drawn, extra = _draw(task, lessons, regime, most_steps, generator)
    steps = len(drawn)
    head = [*network.hidden.parameters(), *network.output.parameters()]
    optimizers = {
        torch.optim.AdamW(head, weight_decay=regime.weight_decay, fused=True): regime.head_rate,
        torch.optim.SparseAdam([network.table, network.log_weights]): regime.table_rate,
        torch.optim.SparseAdam([network.bigrams]): regime.bigram_rate,
    }

    def thinned(row: np.ndarray) -> np.ndarray:
        if len(row) < SHORTEST_THINNED:
            return row
        is_kept = generator.random(len(row)) >= regime.dropped_tokens
        is_kept[0] = True  # some tokenizers add no special token, and no row may be empty
        return np.asarray(row[is_kept | network.vocabulary.is_special[row]])

    for step in reporter.track("Training the look-up student", range(steps)):
        rows = [thinned(ids[row]) for row in drawn[step]] + [ids[row] for row in extra[step]]
        logits = network(network.bag(rows), regime.dropout)
        wanted = targets[[*drawn[step], *extra[step]]]
        loss, taught = logits.sum() * 0, ~wanted[:, 0].isnan()
        if taught.any():
            loss = task.teacher_divergence(logits[taught], wanted[taught], regime.temperature, {})
        if known := [place for place, row in enumerate(drawn[step]) if real[row].is_labelled]:
            labels = task.stack_labels([real[drawn[step, place]] for place in known])
            share = regime.label_weight * len(known) / len(drawn[step])
            loss = loss + share * task.loss(logits[known], torch.from_numpy(labels))
        loss.backward()
        pace = min((step + 1) / (WARMUP_SHARE * steps), 1) * (1 - step / steps)
        for optimizer, rate in optimizers.items():
            optimizer.param_groups[0]["lr"] = rate * pace
            optimizer.step()
            optimizer.zero_grad()


def _draw(
    task: Task, lessons: Lessons, regime: Regime, most_steps: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each step's real rows and its altered ones, by their places among the logits."""
    real, altered = lessons.real, lessons.altered
    length = real_length = statistics.fmean(row.length for row in real)
    real_share = regime.real_share if altered else 1
    lengths = np.array([row.length for row in altered])
    odds = lengths**regime.length_power
    if altered:
        length = real_share * real_length + (1 - real_share) * np.average(lengths, weights=odds)
    rows = min(STEP_ROWS, STEP_TOKENS / length)
    real_count = math.ceil(real_share * rows)
    wanted = max(math.ceil(regime.epochs * len(real) / real_count), FEWEST_STEPS)
    steps = min(wanted, math.ceil(regime.most_tokens / (length * rows)), most_steps)
    drawn = generator.choice(
        len(real), (steps, real_count), p=_chances(task, real, lessons.teacher)
    )
    if not altered:
        return drawn, drawn[:, :0]
    shape = (steps, math.ceil(rows) - real_count)
    return drawn, len(real) + generator.choice(len(altered), shape, p=odds / odds.sum())


def _chances(task: Task, real: Sequence[Example], teacher: np.ndarray) -> np.ndarray:
    """Returns each row's chance to be drawn, which is higher in a rare class."""
    answers = task.to_predictions(np.nan_to_num(teacher[: len(real)]))
    if known := [place for place, row in enumerate(real) if row.is_labelled]:
        answers[known] = task.stack_labels([real[place] for place in known])
    if answers.ndim == 1:
        rarest = np.bincount(answers)[answers]
    else:
        rarest = np.where(answers, answers.sum(0), len(real)).min(1)
    chances = rarest**-RARITY_POWER
    return np.asarray(chances / chances.sum())

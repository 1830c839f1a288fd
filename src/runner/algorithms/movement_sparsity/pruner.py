"""Scores units while the network trains, and cuts them as it goes, so that steps get cheaper."""

from collections.abc import Sequence

import numpy as np
import torch

from runner.algorithms.movement_sparsity import MovementSettings
from runner.models.surgery import Units, find_units
from runner.result import Metrics
from runner.training.hooks import Hooks, Step, Training

# Each cut copies tensors, and the scores need some steps to settle after it.
MAX_CUTS = 80
MIN_STEPS_BETWEEN_CUTS = 4
SCORE_DECAY = 0.98
TARGET_TOLERANCE = 0.01


class Pruner(Hooks):
    def __init__(self, settings: MovementSettings) -> None:
        self._settings = settings

    def start(self, training: Training) -> None:
        self._sublayers = find_units(training.network)
        self._scores = [
            torch.zeros(len(units.kept), device=training.device) for units in self._sublayers
        ]
        self._all_weights = self._weights_left()
        first = int(self._settings.warmup_start_epoch * training.steps_per_epoch)
        end = self._settings.warmup_end_epoch
        last = end * training.steps_per_epoch if end else (first + training.total_steps) / 2
        self._first, self._length = first, max(round(last) - first, 1)
        self._interval = max(self._length // MAX_CUTS, MIN_STEPS_BETWEEN_CUTS)

    def after_backward(self, training: Training, step: Step) -> None:
        if step.number >= self._first + self._length:
            return
        for units, scores in zip(self._sublayers, self._scores, strict=True):
            weight = units.output.weight
            if not units.kept or weight.grad is None:
                continue
            # Over a unit's output columns, weight x gradient is the loss's slope as the unit fades.
            slope = (weight.detach() * weight.grad).sum(0).view(-1, units.unit_width).sum(1)
            if self._settings.scoring == "signed":
                scores.sub_(slope)
            else:
                # Squared, it estimates the loss that a cut adds, for heads and neurons alike.
                scores.lerp_(slope.square(), 1 - SCORE_DECAY)

    def after_step(self, training: Training, step: Step) -> None:
        done = step.number + 1 - self._first
        if 0 < done <= self._length and (done % self._interval == 0 or done == self._length):
            ramp = 1 - (1 - done / self._length) ** self._settings.power
            sparsity = ramp * self._settings.target_sparsity
            self._cut_to(sparsity, training.optimizer, is_last=done == self._length)
        step.logged["sparsity"] = self._sparsity()

    def finish(self, training: Training) -> Metrics:
        sparsity, target = self._sparsity(), self._settings.target_sparsity
        if abs(sparsity - target) > TARGET_TOLERANCE:
            training.reporter.warn(
                f"Sparsity is {sparsity:.1%}, not {target:.1%}: whole units cannot come closer "
                "while one attention head stays."
            )
        heads = sum(len(units.kept) for units in self._sublayers if units.is_attention)
        neurons = sum(len(units.kept) for units in self._sublayers if not units.is_attention)
        return {
            "sparsity": sparsity,
            "num_heads": heads,
            "num_neurons": neurons,
            "num_dropped_sublayers": sum(not units.kept for units in self._sublayers),
        }

    def _cut_to(self, sparsity: float, optimizer: torch.optim.Optimizer, *, is_last: bool) -> None:
        excess = self._weights_left() - round(self._all_weights * (1 - sparsity))
        survivors = choose_survivors(self._sublayers, self._scores, excess, is_last=is_last)
        for number, (units, positions) in enumerate(zip(self._sublayers, survivors, strict=True)):
            if len(positions) < len(units.kept):
                units.keep(positions, optimizer)
                self._scores[number] = self._scores[number][positions]

    def _weights_left(self) -> int:
        return sum(len(units.kept) * units.weights_per_unit for units in self._sublayers)

    def _sparsity(self) -> float:
        return 1 - self._weights_left() / self._all_weights


def choose_survivors(
    sublayers: Sequence[Units], scores: Sequence[torch.Tensor], excess: int, *, is_last: bool
) -> list[list[int]]:
    """Gives up `excess` weights, from the units of the whole network that score least a weight."""
    counts = [len(units.kept) for units in sublayers]
    costs = np.repeat([units.weights_per_unit for units in sublayers], counts)
    is_head = np.repeat([units.is_attention for units in sublayers], counts)
    order = np.argsort(torch.cat(list(scores)).cpu().numpy() / costs, kind="stable")
    # With no head at all, the classifier's token would see nothing of the text.
    best_head = order[is_head[order]][-1]
    # A head that would overshoot is passed over, and neurons make up the rest. So that the last
    # cut can do that, a head's worth of the best neurons waits for it.
    reserve = order[~is_head[order]][-int(costs.max() // costs.min()) :]
    candidates = order[~np.isin(order, [best_head, *reserve])]

    survives = np.ones(len(costs), dtype=bool)
    for unit in [*candidates, *reserve] if is_last else candidates:
        if costs[unit] <= excess + costs.min() / 2:
            survives[unit] = False
            excess -= costs[unit]
    return [np.flatnonzero(part).tolist() for part in np.split(survives, np.cumsum(counts)[:-1])]

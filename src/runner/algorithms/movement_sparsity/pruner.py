"""Scores units while the network trains, and cuts them as it goes, so that steps get cheaper."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from runner.algorithms.movement_sparsity.settings import MovementSettings
from runner.algorithms.movement_sparsity.sparsifier import SCORE_DECAY, Sparsifier
from runner.networks.masks import masks_of
from runner.networks.surgery import Units
from runner.pruning.goal import Goal, cut_share
from runner.pruning.norms import fix_idle_norms
from runner.records.result import Metrics
from runner.training.hooks import Step, Training

# Each cut copies tensors, and the scores need some steps to settle after it.
MAX_CUTS = 80
MIN_STEPS_BETWEEN_CUTS = 4
# Labels alone are soon memorised, so epochs=auto ends once it has had this many of both.
EPOCHS_ON_LABELS, STEPS_ON_LABELS = 4, 200


class Pruner(Sparsifier):
    def __init__(self, settings: MovementSettings, *, has_teacher: bool = False) -> None:
        super().__init__(settings)
        self._has_teacher = has_teacher

    def prepare(self, training: Training) -> None:
        super().prepare(training)
        if not self._has_teacher:
            steps_per_epoch = len(training.examples) / training.settings.rows_per_step
            enough = max(EPOCHS_ON_LABELS, round(STEPS_ON_LABELS / steps_per_epoch))
            training.max_epochs = min(training.max_epochs, enough)

    def start(self, training: Training) -> None:
        super().start(training)
        self._sublayers = self._targets.sublayers
        self._scores = [torch.zeros(one.count, device=training.device) for one in self._sublayers]
        self._all_weights = self._weights_left()
        self._goal = Goal.of(self._settings, self._sublayers, training.latencies)
        length = self._warmup.end - self._warmup.first
        self._interval = max(length // MAX_CUTS, MIN_STEPS_BETWEEN_CUTS)

    def after_backward(self, training: Training, step: Step) -> None:
        if step.number >= self._warmup.end:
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
        warmup, done = self._warmup, step.number + 1
        is_due = warmup.first < done < warmup.end and (done - warmup.first) % self._interval == 0
        if is_due or done == warmup.end:
            if self._settings.target_speedup:
                self._cut(self._quickest(warmup.ramp(done)), training.optimizer)
                fix_idle_norms(training, self._sublayers)
            else:
                sparsity = warmup.ramp(done) * self._settings.target_sparsity
                self._cut(self._lightest(sparsity, is_last=done == warmup.end), training.optimizer)
        if done == warmup.end:
            for units in self._sublayers:
                masks_of(training.network).update(units.masks())
        step.logged["sparsity"] = cut_share(self._sublayers)

    def state(self) -> Mapping[str, torch.Tensor]:
        return dict(zip((units.name for units in self._sublayers), self._scores, strict=True))

    def restore(self, state: Mapping[str, torch.Tensor]) -> None:
        self._scores = [state[units.name] for units in self._sublayers]

    def finish(self, training: Training) -> Metrics:
        self._goal.warn_if_bounded(training.reporter)
        return super().finish(training) | self._goal.prediction()

    def _lightest(self, sparsity: float, *, is_last: bool) -> list[list[int]]:
        excess = self._weights_left() - int(self._all_weights * (1 - sparsity))
        return choose_survivors(self._sublayers, self._scores, excess, is_last=is_last)

    def _quickest(self, progress: float) -> list[list[int]]:
        scores = [one.cpu().numpy() for one in self._scores]
        # Signed scores can be negative, and no unit should go while the budget has room for it.
        floor = min(min(one.min(initial=0) for one in scores), 0) - 1e-30
        losses = [np.cumsum([0, *np.sort(one - floor)])[::-1] for one in scores]
        counts = self._goal.counts(losses, progress)
        return [
            sorted(np.argsort(-one, kind="stable")[:count].tolist())
            for one, count in zip(scores, counts, strict=True)
        ]

    def _cut(self, survivors: Sequence[Sequence[int]], optimizer: torch.optim.Optimizer) -> None:
        for number, (units, positions) in enumerate(zip(self._sublayers, survivors, strict=True)):
            if len(positions) < len(units.kept):
                units.keep(positions, optimizer)
                self._scores[number] = self._scores[number][positions]

    def _weights_left(self) -> int:
        return sum(len(units.kept) * units.weights_per_unit for units in self._sublayers)


def choose_survivors(
    sublayers: Sequence[Units], scores: Sequence[torch.Tensor], excess: int, *, is_last: bool
) -> list[list[int]]:
    """Gives up `excess` weights, from the units of the whole network that score least a weight."""
    counts = [len(units.kept) for units in sublayers]
    costs = np.repeat([units.weights_per_unit for units in sublayers], counts)
    is_head = np.repeat([units.is_attention for units in sublayers], counts)
    order = np.argsort(torch.cat(list(scores)).cpu().numpy() / costs, kind="stable")
    # With no head at all, the classifier's token would see nothing of the text.
    best_head = order[is_head[order]][-1:]
    # A head that would overshoot is passed over, and neurons make up the rest. So that the last
    # cut can do that, a head's worth of the best neurons waits for it.
    reserve = order[~is_head[order]][-int(costs.max() // costs.min()) :]
    candidates = order[~np.isin(order, [*best_head, *reserve])]

    survives = np.ones(len(costs), dtype=bool)
    for unit in [*candidates, *reserve] if is_last else candidates:
        if costs[unit] < excess + costs.min():
            survives[unit] = False
            excess -= costs[unit]
    return [np.flatnonzero(part).tolist() for part in np.split(survives, np.cumsum(counts)[:-1])]

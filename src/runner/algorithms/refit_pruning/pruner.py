"""When the cuts are made, and what each one does."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runner import scopes
from runner.algorithms.refit_pruning.curvature import measure_curvatures
from runner.algorithms.refit_pruning.refit import rank_units, refit
from runner.algorithms.refit_pruning.settings import RefitSettings
from runner.core.errors import UserError
from runner.networks.masks import masks_of
from runner.networks.merged_text import text_merger
from runner.networks.merged_tokens import merged_percents
from runner.networks.operations import list_operations
from runner.networks.surgery import Units, find_units
from runner.pruning.goal import WHOLE_UNITS, Goal, cut_share, unit_counts, warn_if_missed
from runner.pruning.norms import fix_idle_norms
from runner.records.result import Metrics
from runner.training.hooks import Hooks, Step, Training


class RefitPruner(Hooks):
    def __init__(self, settings: RefitSettings) -> None:
        self._settings = settings

    def start(self, training: Training) -> None:
        network, settings = training.network, self._settings
        self._sublayers = find_sublayers(
            network, settings.ignored_scopes, lambda: list_operations(network, training.predictor)
        )
        self._goal = Goal.of(settings, self._sublayers, training.latencies)
        self._first_depth = len(_present_blocks(self._sublayers))
        self._progress_at = schedule(settings, training.total_steps, training.pruning_from_step)
        training.quantizers_from_step = max(
            training.quantizers_from_step, max(self._progress_at) + 1
        )

    def before_step(self, training: Training, number: int) -> None:
        if number in self._progress_at:
            self._cut(training, number)

    def after_step(self, training: Training, step: Step) -> None:
        step.logged["sparsity"] = cut_share(self._sublayers)

    def finish(self, training: Training) -> Metrics:
        if not training.total_steps:
            self._cut(training, 0)
        for units in self._sublayers:
            masks_of(training.network).update(units.masks())
        sparsity = cut_share(self._sublayers)
        self._goal.warn_if_bounded(training.reporter)
        warn_if_missed(self._settings, sparsity, training.reporter, WHOLE_UNITS)
        metrics = {"sparsity": sparsity, "num_blocks": len(_present_blocks(self._sublayers))}
        if not (text_merger(training.network) or merged_percents(training.network)):
            metrics |= self._goal.prediction()  # the latency table knows nothing of merging
        return metrics | unit_counts(self._sublayers)

    def _cut(self, training: Training, number: int) -> None:
        progress, goal = self._progress_at[number], self._goal
        if training.go_on and goal.cost <= goal.budget and not self._surplus_blocks(progress):
            return  # the earlier job made this cut, and this one only trains on
        present = [units for units in self._sublayers if units.kept]
        batches = training.sampled_batches(self._settings.refit_samples, training.seed + number)
        if not number:
            batches = batches.tracked(training.reporter, "Ranking heads and neurons")
        network, hidden = training.network, training.needs_hidden_states
        measured = measure_curvatures(
            network, training.task_model, present, batches, hidden, training.autocast
        )
        curvatures = dict(zip(present, measured, strict=True))
        rankings = {units: rank_units(units, curvatures[units]) for units in present}
        losses = [rankings[one].losses if one.kept else np.zeros(1) for one in self._sublayers]
        blocks = _present_blocks(self._sublayers)
        blocks.sort(key=lambda block: sum(rankings[units].losses[0] for units in block))
        dropped = [units for block in blocks[: self._surplus_blocks(progress)] for units in block]
        counts = goal.counts(losses, progress, dropped)
        for units, count in zip(self._sublayers, counts, strict=True):
            if count < len(units.kept):
                positions = sorted(rankings[units].best_first[:count].tolist())
                refit(units, curvatures[units], positions)
                units.keep(positions, training.optimizer)
        fix_idle_norms(training, self._sublayers)

    def _surplus_blocks(self, progress: float) -> int:
        """Returns how many whole blocks must go by this `progress`."""
        last_depth = min(self._settings.max_blocks or self._first_depth, self._first_depth)
        depth = round(self._first_depth - progress * (self._first_depth - last_depth))
        return max(len(_present_blocks(self._sublayers)) - depth, 0)


def _present_blocks(sublayers: Sequence[Units]) -> list[list[Units]]:
    """Returns the sublayers that have units left, by their block."""
    blocks = defaultdict(list)
    for units in sublayers:
        if units.kept:
            blocks[units.block_path].append(units)
    return list(blocks.values())


def schedule(settings: RefitSettings, total_steps: int, first: int = 0) -> dict[int, float]:
    """Returns the share of the whole cut that is done, by the step before which it is made."""
    if not total_steps or settings.cuts == 1:
        return {first: 1.0}
    span = int(settings.cutting_share * (total_steps - first))
    times = (cut / (settings.cuts - 1) for cut in range(settings.cuts))
    # The early cuts are the big ones: the network has most to spare then, and steps cost most.
    return {
        first + round(time * span): 1 - (1 - settings.first_cut) * (1 - time) ** 2 for time in times
    }


def find_sublayers(
    network: Any, ignored: Sequence[str], operations: Callable[[], Sequence[scopes.Operation]]
) -> list[Units]:
    spared = {one.module for one in scopes.under(ignored, operations())} if ignored else set()
    found = [units for units in find_units(network) if spared.isdisjoint(units.paths)]
    if not found:
        raise UserError("The ignored_scopes of refit_pruning leave nothing to remove. Ignore less.")
    return found

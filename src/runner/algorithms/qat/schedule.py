"""Inserts the quantizers once pruning has ended."""

import math
from dataclasses import asdict

from runner.algorithms.qat.insertion import insert_quantizers, round_weights
from runner.algorithms.qat.settings import QatSettings
from runner.networks.quantizers import is_quantized
from runner.records.facts import Facts
from runner.records.result import Metrics
from runner.training.hooks import Hooks, Training


class QuantizerSchedule(Hooks):
    def __init__(self, settings: QatSettings) -> None:
        self._settings = settings

    def prepare(self, training: Training) -> None:
        training.min_epochs = max(training.min_epochs, math.floor(self._settings.start_epoch) + 1)

    def start(self, training: Training) -> None:
        training.reporter.facts(Facts(**asdict(self._settings.switches())))

    def before_step(self, training: Training, number: int) -> None:
        if number == self._first_step(training):
            self._insert(training)

    def finish(self, training: Training) -> Metrics:
        if not is_quantized(training.network):
            training.reporter.warn(
                "The sparsity warm-up ends with the last step, so the quantizers are calibrated "
                "but not trained. Raise train.epochs.",
                "quantizers_untrained",
            )
            self._insert(training)
        round_weights(training)
        return {"train/quantized_steps": training.total_steps - self._first_step(training)}

    def _first_step(self, training: Training) -> int:
        asked = int(self._settings.start_epoch * training.steps_per_epoch)
        return max(asked, training.quantizers_from_step)

    def _insert(self, training: Training) -> None:
        with training.reporter.phase("qat_calibration"):
            insert_quantizers(training, self._settings)
        training.refresh_optimizer()

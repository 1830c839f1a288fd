"""The baseline's fine-tune: a linear probe, then training that held-out rows watch and end."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from runner.config import FinetuneConfig
from runner.data.batching import Batches
from runner.data.sampling import sample_each_label
from runner.measure.quality import Paired, measure_rows
from runner.networks.store import count_weights_for_a_token
from runner.plugins import Example
from runner.records.result import Metrics
from runner.training import linear_probe
from runner.training.held_out import FEWEST_HELD_OUT, held_out_of_fine_tune, stratum
from runner.training.hooks import Hooks, Step, Training
from runner.training.linear_probe import USUAL_INVERSE_PENALTY, Head

# BERT-base's rate and the size of its encoder. A smaller encoder takes a higher rate.
BASE_RATE, BASE_WEIGHTS, HIGHEST_RATE = 4e-5, 85e6, 1e-3
FROZEN_NORM_SHARE = 0.1  # of that rate, since fixed statistics no longer rescale what drifts
PROBE_ROWS, PROBE_ROWS_PER_CLASS, MOST_PROBE_ROWS = 2000, 150, 20_000
FEWEST_STEPS_BETWEEN_CHECKS, LONG_EPOCH_STEPS = 15, 40
COOLDOWN_SHARE = 1 / 3  # of the whole run, over which the rate falls to zero
# The most that a class's weights times a row's features may reach, in norm, as training starts.
HEAD_GAIN = 30
# A gain is clear if its interval at this level is above zero: chance does that one time in ten.
CLEAR_GAIN_CONFIDENCE = 0.8
CLEAR_LOSS_FALL = 0.05


@dataclass(frozen=True)
class Check:
    """How a model does on the held-out rows."""

    predictions: np.ndarray
    loss: float


def automatic_learning_rate(network: torch.nn.Module, *, frozen_batch_norm: bool = False) -> float:
    weights = count_weights_for_a_token(network)
    rate = min(BASE_RATE * math.sqrt(BASE_WEIGHTS / weights), HIGHEST_RATE)
    return rate * FROZEN_NORM_SHARE if frozen_batch_norm else rate


class FineTune(Hooks):
    """`load_network` gives the network as it was before any training."""

    def __init__(self, settings: FinetuneConfig, load_network: Callable[[], Any]) -> None:
        self._settings, self._load_network = settings, load_network
        self._held_out: list[Example] = []
        self._checks: list[Check] = []  # the probe's comes first, if there is a probe
        self._probe: Head | None = None  # fitted to the held-out rows too
        self.has_seen_held_out = False  # the baseline is that probe

    def prepare(self, training: Training) -> None:
        examples, fraction = training.examples, self._settings.holdout_fraction
        chosen = set(held_out_of_fine_tune(examples, fraction, training.seed))
        self._held_out = [row for place, row in enumerate(examples) if place in chosen]
        training.examples = [row for place, row in enumerate(examples) if place not in chosen]

    def start(self, training: Training) -> None:
        self._training, epoch = training, training.steps_per_epoch
        self._metric = training.task.training_metric
        self._interval = epoch // 2 if epoch >= LONG_EPOCH_STEPS else epoch
        self._interval *= math.ceil(FEWEST_STEPS_BETWEEN_CHECKS / self._interval)
        self._most_steps = training.total_steps
        self._stops_early = self._settings.epochs == "auto" and bool(self._held_out)
        if not self._stops_early:  # at least two checks, to see whether it still improves
            self._interval = min(self._interval, max(training.total_steps // 2, 1))
        else:
            training.warmup_steps = int(self._settings.warmup_fraction * 2 * epoch)
            training.decay_step = round((1 - COOLDOWN_SHARE) * training.total_steps)
            training.reporter.note(
                f"The fine-tune ends once {len(self._held_out)} held-out training rows stop "
                f"improving, usually long before its limit of {training.total_steps} steps."
            )
        if self._settings.holdout_fraction and not self._held_out:
            training.reporter.note(
                f"There are too few training rows to hold {FEWEST_HELD_OUT} out, so the fine-tune "
                f"runs all of its {training.total_steps} steps, and nothing checks that they "
                "help. Add rows, or raise finetune.holdout_fraction."
            )
        wants_probe = self._settings.linear_probe and training.task_model.needs_new_head
        if wants_probe and not training.first_step and (layer := linear_probe.find_head(training)):
            self._fit_probe(training, layer)

    def after_step(self, training: Training, step: Step) -> None:
        done = step.number + 1
        if not self._held_out or (done % self._interval and done < training.total_steps):
            return
        batches = Batches(training.predictor, self._held_out, training.settings.batch_size)
        self._checks.append(check := self._check(training.logits(batches)))
        step.logged[f"holdout/{self._metric.name}"] = self._quality(check)
        step.logged["holdout/loss"] = check.loss
        if self._stops_early and done < training.decay_step and not self._is_improving():
            training.decay_step = done
            training.total_steps = round(done / (1 - COOLDOWN_SHARE))
            training.reporter.note(
                f"Those rows have stopped improving, so it ends at step {training.total_steps}."
            )

    def finish(self, training: Training) -> Metrics:
        if not self._checks:
            return {}
        first, last, rows = self._checks[0], self._checks[-1], len(self._held_out)
        name, tuned, probed = self._metric.name, self._quality(last), self._quality(first)
        metrics: Metrics = {f"finetune/holdout_{name}": tuned}
        if self._probe:
            metrics[f"finetune/probe_{name}"] = probed
        if self._probe and self._is_clearly_better(first, last):
            outcome = ""
            if self._settings.epochs == "auto":
                self._return_to(self._probe, training)
                outcome = " The baseline is therefore that probe."
            training.reporter.warn(
                f"The fine-tuned model has {name} {tuned:.3f} on {rows} held-out training rows, "
                f"worse than the {probed:.3f} of a linear probe on its frozen features.{outcome} "
                "A lower finetune.learning_rate may do better.",
                "finetune_below_probe",
            )
        elif self._probe and self._gained_nothing(training):
            self._return_to(self._probe, training)
            training.reporter.note(
                "The fine-tune did no better than the linear probe on the held-out rows, so the "
                "baseline is that probe, fitted to those rows too."
            )
        elif self._was_cut_short():
            training.reporter.warn(
                f"The fine-tune was still improving on {rows} held-out training rows when it "
                f"ended after {training.total_steps} steps, so the baseline could be better. "
                "Raise finetune.epochs or finetune.learning_rate.",
                "finetune_still_improving",
            )
        return metrics

    def state(self) -> Mapping[str, torch.Tensor]:
        state = {"schedule": torch.tensor([self._training.decay_step, self._training.total_steps])}
        if checks := self._checks:
            state["predictions"] = torch.from_numpy(np.stack([one.predictions for one in checks]))
            state["losses"] = torch.tensor([one.loss for one in checks], dtype=torch.float64)
        return state | (self._probe or {})

    def restore(self, state: Mapping[str, torch.Tensor]) -> None:
        self._training.decay_step, self._training.total_steps = state["schedule"].tolist()
        if "losses" in state:
            predictions = state["predictions"].cpu().numpy()
            self._checks = list(map(Check, predictions, state["losses"].tolist()))
        self._probe = {name: state[name] for name in ("weight", "bias") if name in state} or None

    def _fit_probe(self, training: Training, layer: Any) -> None:
        limit = min(max(PROBE_ROWS, PROBE_ROWS_PER_CLASS * layer.out_features), MOST_PROBE_ROWS)
        places = sample_each_label(list(map(stratum, training.examples)), limit, training.seed)
        rows, held_out = [training.examples[place] for place in places], self._held_out
        if len({str(row.label) for row in rows}) < 2:
            return
        features = linear_probe.features_of(training, layer, [*rows, *held_out])
        fit, penalty = partial(linear_probe.fit, training.task, layer), USUAL_INVERSE_PENALTY
        fitted, unseen = features[: len(rows)], features[len(rows) :]
        # The penalty is weakened for as long as the held-out loss falls.
        for weaker in linear_probe.INVERSE_PENALTIES if held_out else ():
            logits = torch.nn.functional.linear(unseen, **fit(fitted, rows, weaker))
            check = self._check(logits.numpy())
            if self._checks and check.loss >= self._checks[0].loss:
                break
            self._checks, penalty = [check], weaker
        if held_out:
            self._probe = fit(features, [*rows, *held_out], penalty)
            training.reporter.note(
                f"A linear probe on the frozen features has {self._metric.name} "
                f"{self._quality(self._checks[0]):.3f} on {len(held_out)} held-out training rows. "
                "The fine-tune starts from it."
            )
        # A head with large weights would rely on faint features, which pruning and int8 lose.
        layer.load_state_dict(fit(fitted, rows, penalty, HEAD_GAIN))

    def _check(self, logits: np.ndarray) -> Check:
        task = self._training.task
        return Check(
            task.to_predictions(logits), measure_rows(task, logits, self._held_out)["loss"]
        )

    def _quality(self, check: Check) -> float:
        return self._metric(check.predictions, self._training.task.stack_labels(self._held_out))

    def _gain(self, check: Check, over: Check) -> Paired:
        labels = self._training.task.stack_labels(self._held_out)
        return Paired(self._metric, over.predictions, check.predictions, labels)

    def _is_clearly_better(self, check: Check, other: Check) -> bool:
        return self._gain(check, other).interval(CLEAR_GAIN_CONFIDENCE)[0] > 0

    def _trained_checks(self) -> list[Check]:
        return self._checks[1:] if self._probe else self._checks

    def _is_improving(self) -> bool:
        """Quality often goes on rising after the loss has turned, but moves by chance too."""
        *earlier, last = self._trained_checks()
        return all(last.loss < one.loss for one in earlier) or all(
            self._is_clearly_better(last, one) for one in earlier
        )

    def _was_cut_short(self) -> bool:
        """Whether the second half of a run that the held-out rows did not end gained clearly."""
        checks = self._trained_checks()
        if self._training.total_steps < self._most_steps:
            return False
        halfway, last = checks[max(len(checks) // 2 - 1, 0)], checks[-1]
        has_fallen = last.loss < halfway.loss - CLEAR_LOSS_FALL
        return (has_fallen or self._is_clearly_better(last, halfway)) and self._quality(last) != 1

    def _gained_nothing(self, training: Training) -> bool:
        """A convolutional network's frozen features often suit a small set as well as any."""
        first, last = self._checks[0], self._checks[-1]
        is_no_better = self._gain(last, first).drop() <= 0 and last.loss > first.loss
        return self._stops_early and training.freezes_batch_norm and is_no_better

    def _return_to(self, probe: Head, training: Training) -> None:
        self.has_seen_held_out = True
        training.network.load_state_dict(self._load_network().state_dict())
        if layer := linear_probe.find_head(training):
            layer.load_state_dict(probe)

"""The baseline's fine-tune: a linear probe, then training that held-out rows watch and end."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from runner.config import FinetuneConfig
from runner.core.result import Metrics
from runner.data.sampling import hold_out, sample_each_label
from runner.plugins import Example
from runner.training import linear_probe
from runner.training.hooks import Hooks, Step, Training
from runner.training.linear_probe import Head

# BERT-base's rate and the size of its encoder. A smaller encoder takes a higher rate.
BASE_RATE, BASE_WEIGHTS, HIGHEST_RATE = 4e-5, 85e6, 1e-3
FROZEN_NORM_SHARE = 0.1  # of that rate, since fixed statistics no longer rescale what drifts
FEWEST_HELD_OUT, MOST_HELD_OUT = 20, 500
PROBE_ROWS, PROBE_ROWS_PER_CLASS, MOST_PROBE_ROWS = 2000, 150, 20_000
FEWEST_STEPS_BETWEEN_CHECKS, LONG_EPOCH_STEPS = 15, 40
COOLDOWN_SHARE = 1 / 3  # of the whole run, over which the rate falls to zero
# The most that a class's weights times a row's features may reach, in norm, as training starts.
HEAD_GAIN = 30
# In standard errors of a paired difference: a gain of this size is chance one time in ten.
CLEAR_GAIN = 1.28
CLEAR_LOSS_FALL = 0.05


@dataclass(frozen=True)
class Check:
    """How a model does on the held-out rows."""

    right: torch.Tensor  # for each row
    loss: float

    @property
    def accuracy(self) -> float:
        return float(self.right.double().mean())

    def is_clearly_better_than(self, other: "Check") -> bool:
        gained, lost = (
            int((self.right & ~other.right).sum()),
            int((other.right & ~self.right).sum()),
        )
        return gained - lost > CLEAR_GAIN * math.sqrt(gained + lost)


def automatic_learning_rate(network: torch.nn.Module, *, frozen_batch_norm: bool = False) -> float:
    tables = (one.weight for one in network.modules() if isinstance(one, torch.nn.Embedding))
    weights = sum(one.numel() for one in network.parameters()) - sum(map(torch.numel, tables))
    rate = min(BASE_RATE * math.sqrt(BASE_WEIGHTS / weights), HIGHEST_RATE)
    return rate * FROZEN_NORM_SHARE if frozen_batch_norm else rate


class FineTune(Hooks):
    """`load_network` gives the network as it was before any training."""

    def __init__(self, settings: FinetuneConfig, load_network: Callable[[], Any]) -> None:
        self._settings, self._load_network = settings, load_network
        self._held_out: list[Example] = []
        self._checks: list[Check] = []  # the probe's comes first, if there is a probe
        self._probe: Head | None = None  # fitted to the held-out rows too

    def prepare(self, training: Training) -> None:
        examples = training.examples
        fraction = min(self._settings.holdout_fraction, MOST_HELD_OUT / len(examples))
        if fraction * len(examples) < FEWEST_HELD_OUT:
            return
        # By content, so that a repeated row is not on both sides.
        labels = {str(row.features): row.label for row in examples}
        sizes = Counter(labels.values())
        plentiful = {key: label for key, label in labels.items() if sizes[label] * fraction >= 0.5}
        chosen = hold_out(plentiful, fraction, training.seed)
        if len(chosen) >= FEWEST_HELD_OUT:
            self._held_out = [row for row in examples if str(row.features) in chosen]
            training.examples = [row for row in examples if str(row.features) not in chosen]

    def start(self, training: Training) -> None:
        self._training, epoch = training, training.steps_per_epoch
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
        wants_probe = self._settings.linear_probe and training.task.needs_new_head
        if wants_probe and not training.first_step and (layer := linear_probe.find_head(training)):
            self._fit_probe(training, layer)

    def after_step(self, training: Training, step: Step) -> None:
        done = step.number + 1
        if not self._held_out or (done % self._interval and done < training.total_steps):
            return
        check = self._check(linear_probe.logits_of(training, self._held_out))
        self._checks.append(check)
        step.logged |= {"holdout/accuracy": check.accuracy, "holdout/loss": check.loss}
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
        metrics: Metrics = {"finetune/holdout_accuracy": last.accuracy}
        if self._probe:
            metrics["finetune/probe_accuracy"] = first.accuracy
        if self._probe and first.is_clearly_better_than(last):
            self._lose_to_probe(training, self._probe)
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
                "Raise finetune.epochs or finetune.learning_rate."
            )
        return metrics

    def state(self) -> Mapping[str, torch.Tensor]:
        training, probe = self._training, self._probe
        state = {"schedule": torch.tensor([training.decay_step, training.total_steps])}
        if self._checks:
            state["right"] = torch.stack([check.right for check in self._checks])
            state["losses"] = torch.tensor([one.loss for one in self._checks], dtype=torch.float64)
        if probe:
            state |= {"weight": torch.tensor(probe.weight), "bias": torch.tensor(probe.bias)}
        return state

    def restore(self, state: Mapping[str, torch.Tensor]) -> None:
        self._training.decay_step, self._training.total_steps = state["schedule"].tolist()
        if "right" in state:
            self._checks = list(map(Check, state["right"].cpu(), state["losses"].tolist()))
        if "weight" in state:
            self._probe = Head(*(state[name].cpu().numpy() for name in ("weight", "bias")))

    def _fit_probe(self, training: Training, layer: Any) -> None:
        classes, held_out = layer.out_features, self._held_out
        limit = min(max(PROBE_ROWS, PROBE_ROWS_PER_CLASS * classes), MOST_PROBE_ROWS)
        all_labels = [row.label for row in training.examples]
        rows = [training.examples[n] for n in sample_each_label(all_labels, limit, training.seed)]
        if len({row.label for row in rows}) < 2:
            return
        features = linear_probe.features_of(training, layer, [*rows, *held_out])
        labels = np.array([row.label for row in [*rows, *held_out]])
        fit = partial(linear_probe.fit, features[: len(rows)], labels[: len(rows)], classes)
        if held_out:
            head, inverse_penalty, check = self._best_probe(fit, features[len(rows) :])
            self._checks = [check]
            self._probe = linear_probe.fit(features, labels, classes, inverse_penalty)
            training.reporter.note(
                f"A linear probe on the frozen features scores {check.accuracy:.1%} on "
                f"{len(held_out)} held-out training rows. The fine-tune starts from it."
            )
        else:
            head = fit(linear_probe.USUAL_INVERSE_PENALTY)
        # A head with large weights would rely on faint features, which pruning and int8 lose.
        gain = math.prod(np.linalg.norm(one, axis=1).mean() for one in (head.weight, features))
        shrink = HEAD_GAIN / max(float(gain), HEAD_GAIN)
        Head(head.weight * shrink, head.bias * shrink).copy_to(layer)

    def _best_probe(
        self, fit: Callable[[float], Head], features: np.ndarray
    ) -> tuple[Head, float, Check]:
        """Weakens the penalty for as long as the held-out loss falls."""
        tried = []
        for inverse_penalty in linear_probe.INVERSE_PENALTIES:
            head = fit(inverse_penalty)
            tried.append((head, inverse_penalty, self._check(head(features))))
            if len(tried) > 1 and tried[-1][2].loss >= tried[-2][2].loss:
                return tried[-2]
        return tried[-1]

    def _check(self, logits: np.ndarray) -> Check:
        outputs = torch.from_numpy(logits)
        labels = torch.tensor([row.label for row in self._held_out])
        return Check(outputs.argmax(-1) == labels, float(self._training.task.loss(outputs, labels)))

    def _trained_checks(self) -> list[Check]:
        return self._checks[1:] if self._probe else self._checks

    def _is_improving(self) -> bool:
        """Accuracy often goes on rising after the loss has turned, but moves by chance too."""
        *earlier, last = self._trained_checks()
        return all(last.loss < one.loss for one in earlier) or all(
            last.is_clearly_better_than(one) for one in earlier
        )

    def _was_cut_short(self) -> bool:
        """Whether the second half of a run that the held-out rows did not end gained clearly."""
        checks = self._trained_checks()
        if self._training.total_steps < self._most_steps:
            return False
        halfway, last = checks[max(len(checks) // 2 - 1, 0)], checks[-1]
        gained = last.is_clearly_better_than(halfway) or last.loss < halfway.loss - CLEAR_LOSS_FALL
        return gained and last.accuracy < 1

    def _gained_nothing(self, training: Training) -> bool:
        """A convolutional network's frozen features often suit a small set as well as any."""
        first, last = self._checks[0], self._checks[-1]
        is_no_better = last.accuracy <= first.accuracy and last.loss > first.loss
        return self._stops_early and training.freezes_batch_norm and is_no_better

    def _return_to(self, probe: Head, training: Training) -> None:
        training.network.load_state_dict(self._load_network().state_dict())
        probe.copy_to(linear_probe.find_head(training))

    def _lose_to_probe(self, training: Training, probe: Head) -> None:
        first, last = self._checks[0], self._checks[-1]
        finding = (
            f"The fine-tuned model scores {last.accuracy:.1%} on {len(self._held_out)} held-out "
            f"training rows, worse than the {first.accuracy:.1%} of a linear probe on its frozen "
            "features."
        )
        advice = "A lower finetune.learning_rate may do better."
        if self._settings.epochs == "auto":
            self._return_to(probe, training)
            finding += " The baseline is therefore that probe."
        training.reporter.warn(f"{finding} {advice}")

"""Infers each row's class from its vector, the classes' names, and a teacher's few answers.

A row's class is hidden. Its vector says something of it through the clusters that grow from the
names. The teacher's logit for a class is that class's bias, plus a signal if the class is the
row's, plus noise. Fitting both parts together shows how far each can be trusted, with no label.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from runner.plugins import UNLABELLED

# These were chosen on training rows of five public sets, also with their classes made unequal.
SHARPNESS = 40  # turns a cosine into a logit while the clusters form
CLUSTER_ROUNDS = 8
NAME_PULL = 0.5  # keeps a cluster from drifting away from its name
USUAL_SCALE = 12.0  # of a cosine in a row's logit, until the teacher's answers say otherwise
# L2 penalties. The first two grow with the rows, since the model is only roughly right.
SHARE_PENALTY, BIAS_PENALTY, WEIGHT_PENALTY = 0.008, 0.5, 0.3
LEAST_NOISE = 0.1
LEAST_WEIGHT = (
    1.0  # of the teacher's logits. Without it, useless clusters make them look like noise
)
CERTAIN = 30.0  # the evidence of a label
FIT_STEPS = 80


@dataclass(frozen=True)
class Space:
    """The unit vectors of the rows and of the classes' names."""

    rows: Tensor
    names: Tensor

    @classmethod
    def of(cls, views: Sequence[tuple[Tensor, Tensor]]) -> "Space":
        """Joins several embedders' vectors, without what all rows, or all names, have in common."""
        rows, names = (
            normalize(torch.cat([normalize(one - one.mean(0)) for one in vectors], 1))
            for vectors in zip(*views, strict=True)
        )
        return cls(rows, names)


class LabelModel:
    """`logits` has the present belief in each row's class."""

    def __init__(self, space: Space, labels: Tensor) -> None:
        self._space, self._is_labelled = space, labels != UNLABELLED
        known = one_hot(labels.clamp(min=0), len(space.names))
        self._given = CERTAIN * (known - 1) * self._is_labelled[:, None]
        self.answers = torch.full(known.shape, torch.nan)  # the teacher's, where it was asked
        cosines = space.rows @ space.names.T
        for _ in range(CLUSTER_ROUNDS):
            cosines = self._cosines(space.rows, (SHARPNESS * cosines + self._given).softmax(1))
        self._clusters = cosines
        self.logits = USUAL_SCALE * cosines + self._given

    def refit(self) -> None:
        """Call it after adding to `answers`."""
        if not (self._is_labelled.any() or self.answers.isfinite().any()):
            return
        rows = self._space.rows
        beliefs = self._fitted(rows, self._clusters).softmax(1)
        # The rows' mean lies within a large class, so the second fit centres on the classes' means.
        means = beliefs.T @ rows / (beliefs.sum(0)[:, None] + 1)
        rows = normalize(rows - means.mean(0))
        self.logits = self._fitted(rows, self._cosines(rows, beliefs))

    def _cosines(self, rows: Tensor, beliefs: Tensor) -> Tensor:
        centres = normalize(beliefs.T @ rows) + NAME_PULL * self._space.names
        return rows @ normalize(centres).T

    def _fitted(self, rows: Tensor, cosines: Tensor) -> Tensor:
        seen = self._is_labelled | self.answers.isfinite().any(1)
        # A line search breaks down in f32.
        known = (one[seen].double() for one in (cosines, self.answers, self._given))
        scale, offsets, evidence = _weigh(*known)
        logits = scale * cosines + offsets
        beliefs = (logits[seen] + evidence).softmax(1)
        logits += rows @ _correction(rows[seen].double(), logits[seen], beliefs).float()
        logits[seen] += evidence
        return logits.float()


def _weigh(cosines: Tensor, answers: Tensor, given: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the cosines' scale, an offset for each class's share, and each row's evidence."""
    rows, classes = cosines.shape
    is_asked = answers.isfinite()
    asked, answers = is_asked.sum(1, keepdim=True).clamp(min=1), answers.nan_to_num()
    log_scale, log_weight, log_noise = (cosines.new_tensor(start) for start in (1.5, 0.0, -0.5))
    offsets, biases = cosines.new_zeros(classes), cosines.new_zeros(classes)

    def teacher() -> tuple[Tensor, Tensor]:
        """Returns the answers' loss without any signal, and each class's log-likelihood ratio."""
        weight, noise = log_weight.exp() + LEAST_WEIGHT, log_noise.exp() + LEAST_NOISE
        signal = weight * noise**2
        values = (answers - biases) * is_asked
        values = (values - values.sum(1, keepdim=True) / asked) * is_asked
        ratios = weight * (values - signal * (1 - 1 / asked) / 2)
        loss = (values / noise).square().sum() / 2 + (asked - 1).sum() * noise.log()
        return loss, ratios * is_asked + given

    def loss() -> Tensor:
        without_signal, evidence = teacher()
        prior = (log_scale.exp() * cosines + offsets).log_softmax(1)
        penalty = rows * SHARE_PENALTY * offsets.square().sum()
        penalty += rows / classes * BIAS_PENALTY * biases.square().sum()
        penalty += log_scale.square() + log_weight.square()  # a few rows may be separable
        return without_signal - (prior + evidence).logsumexp(1).sum() + penalty / 2

    _minimize(lambda: loss() / rows, [log_scale, log_weight, log_noise, offsets, biases])
    return log_scale.exp(), offsets, teacher()[1]


def _correction(rows: Tensor, logits: Tensor, beliefs: Tensor) -> Tensor:
    """Returns weights that carry to all the rows what the teacher saw and the clusters did not."""
    weights = rows.new_zeros(rows.shape[1], logits.shape[1])

    def loss() -> Tensor:
        fit = (beliefs * (logits + rows @ weights).log_softmax(1)).sum()
        return WEIGHT_PENALTY * weights.square().sum() / 2 - fit

    _minimize(loss, [weights])
    return weights


def _minimize(loss: Callable[[], Tensor], tensors: list[Tensor]) -> None:
    optimizer = torch.optim.LBFGS(
        [tensor.requires_grad_() for tensor in tensors],
        max_iter=FIT_STEPS,
        line_search_fn="strong_wolfe",
    )

    def step() -> float:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value.item()

    optimizer.step(step)
    for tensor in tensors:
        tensor.requires_grad_(False)

"""Fits a network's last layer to its frozen features, by logistic regression."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from runner.data.batching import chunks
from runner.data.streaming import Stream
from runner.models.networks import logits
from runner.plugins import Example
from runner.training.hooks import Training

# scikit-learn's C, for centred features with a mean square of 1. The first is the most cautious.
INVERSE_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
USUAL_INVERSE_PENALTY = 0.1
MAX_ITERATIONS = 200


@dataclass(frozen=True)
class Head:
    weight: np.ndarray  # [class, feature]
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self.weight.T + self.bias)

    @torch.no_grad()
    def copy_to(self, layer: Any) -> None:
        layer.weight.copy_(torch.as_tensor(self.weight).view_as(layer.weight))
        layer.bias.copy_(torch.as_tensor(self.bias))


def find_head(training: Training) -> Any | None:
    """The linear layer whose output is the logits. None if they are pooled or averaged after it."""
    layers = [one for one in training.network.modules() if isinstance(one, torch.nn.Linear)]
    if not layers or layers[-1].bias is None:
        return None
    outputs: list[torch.Tensor] = []
    with layers[-1].register_forward_hook(lambda layer, inputs, output: outputs.append(output)):
        found = logits(training.network.eval(), training.task.collate(training.examples[:1]))
    is_last = len(outputs) == 1 and np.array_equal(outputs[0].cpu().numpy(), found)
    return layers[-1] if is_last and found.ndim == 2 and found.shape[1] > 1 else None


def features_of(training: Training, layer: Any, examples: Sequence[Example]) -> np.ndarray:
    """What the layer is given for each row."""
    seen: list[torch.Tensor] = []
    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].float().cpu())):
        logits_of(training, examples, "Fitting the head")
    return np.asarray(torch.cat(seen).numpy()[np.argsort(_by_length(examples))])


def logits_of(training: Training, examples: Sequence[Example], label: str = "") -> np.ndarray:
    """In evaluation mode, and with a progress bar if it has a `label`."""
    order = _by_length(examples)
    batches = Stream(
        training.task.collate,
        chunks([examples[row] for row in order], training.settings.batch_size),
        (training.reporter, label) if label else None,
    )
    # Some models draw random numbers even here, which must not shift those of training.
    with training.autocast(), torch.random.fork_rng(devices=[]):
        outputs = [logits(training.network.eval(), inputs) for inputs in batches]
    return np.asarray(np.concatenate(outputs)[np.argsort(order)])


def _by_length(examples: Sequence[Example]) -> list[int]:
    return sorted(range(len(examples)), key=lambda row: examples[row].length)


def fit(features: np.ndarray, labels: np.ndarray, classes: int, inverse_penalty: float) -> Head:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    # One scale for all features: each by its own would magnify those that hardly vary.
    mean = features.mean(0)
    scale = float((features - mean).std()) or 1.0
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LogisticRegression(C=inverse_penalty, max_iter=MAX_ITERATIONS)
        model.fit((features - mean) / scale, labels)
    fitted, offsets = model.coef_ / scale, model.intercept_
    if len(model.classes_) == 2:  # scikit-learn gives one logit for two classes
        fitted, offsets = np.concatenate([-fitted, fitted]) / 2, np.r_[-offsets, offsets] / 2
    weight = np.zeros((classes, features.shape[1]), np.float32)
    bias = np.full(classes, offsets.min() - 1, np.float32)  # for a class with no row here
    weight[model.classes_], bias[model.classes_] = fitted, offsets - fitted @ mean
    return Head(weight, bias)

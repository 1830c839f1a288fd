"""Fits a network's last layer to its frozen features, by the task's own loss."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from runner.data.batching import Batches
from runner.networks.calling import network_outputs
from runner.plugins import Example, Task
from runner.training.hooks import Training

# As scikit-learn's C, for centred features with a mean square of 1. The first is the most cautious.
INVERSE_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
USUAL_INVERSE_PENALTY = 0.1
MAX_ITERATIONS = 200

Head = dict[str, torch.Tensor]  # a linear layer's state dict


def find_head(training: Training) -> Any | None:
    """Returns the linear layer whose output is the logits, or None if they are pooled after it."""
    layers = [one for one in training.network.modules() if isinstance(one, torch.nn.Linear)]
    if not layers or layers[-1].bias is None:
        return None
    predictor, outputs = training.predictor, list[torch.Tensor]()
    with layers[-1].register_forward_hook(lambda layer, inputs, output: outputs.append(output)):
        inputs, names = predictor.collate(training.examples[:1]), predictor.output_names
        found = predictor.read_outputs(
            network_outputs(training.network.eval(), inputs, names), inputs
        )
    is_last = len(outputs) == 1 and np.array_equal(outputs[0].cpu().numpy(), found)
    return layers[-1] if is_last and found.ndim == 2 else None


def features_of(training: Training, layer: Any, examples: Sequence[Example]) -> torch.Tensor:
    """Returns the layer's input for each row."""
    batches, seen = Batches(training.predictor, examples, training.settings.batch_size), list[Any]()
    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].float().cpu())):
        training.logits(batches, "Fitting the head")
    return torch.from_numpy(batches.in_order(batch.numpy() for batch in seen))


def fit(
    task: Task,
    layer: Any,
    features: torch.Tensor,
    examples: Sequence[Example],
    inverse_penalty: float,
    max_gain: float = math.inf,
) -> Head:
    """`max_gain` bounds the norm of an output's weights times that of a row's features."""
    # One scale for all features: each by its own would magnify those that hardly vary.
    mean, unit = features.mean(0), task.output_scale
    scale = float((features - mean).std()) or 1.0
    inputs, labels = (features - mean) / scale, torch.from_numpy(task.stack_labels(examples))
    weight = torch.zeros(layer.weight.shape, requires_grad=True)
    bias = (layer.bias.detach().cpu() / unit).requires_grad_()

    def objective() -> Any:
        weight.grad = bias.grad = None
        penalty = weight.square().sum() / (2 * inverse_penalty * len(labels))
        loss = task.loss(unit * torch.addmm(bias, inputs, weight.T), labels) + penalty
        loss.backward()
        return loss

    def minimise(*parameters: torch.Tensor) -> None:
        options: Any = {"history_size": 10, "line_search_fn": "strong_wolfe"}
        torch.optim.LBFGS(parameters, max_iter=MAX_ITERATIONS, **options).step(objective)

    minimise(weight, bias)
    gain = weight.data.norm(dim=1).mean() * features.norm(dim=1).mean() / scale
    if gain > max_gain:
        weight.data *= max_gain / gain
        minimise(bias)
    fitted = weight.data * unit / scale
    return {"weight": fitted, "bias": bias.data * unit - fitted @ mean}

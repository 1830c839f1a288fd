"""What a pass over some rows shows of each sublayer: its units' outputs, and how they matter."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import torch

from runner.networks.calling import forward, sensitivity_probe
from runner.networks.surgery import Units
from runner.plugins import TaskModel

# Against the margins, about as distillation's defaults weigh the two.
HIDDEN_WEIGHT, HIDDEN_LAYERS = 12, 4
SAMPLED_TOKENS = 48  # of an image, on average. Its patches are many and much alike


class Curvature:
    """A change d of the sublayer's output moves the predictions by about d' `slopes` d."""

    def __init__(self, units: Units) -> None:
        outputs, inputs = units.output.weight.shape
        zeros = units.output.weight.new_zeros
        self.slopes, self._has_bias = zeros(outputs, outputs), units.output.bias is not None
        self._products, self._sums, self._total = zeros(inputs, inputs), zeros(inputs), zeros(())
        # The sums are taken about this point, or rounding would swamp a small variance.
        self._centre = zeros(inputs)

    def add(
        self, inputs: torch.Tensor, gradients: torch.Tensor, sampler: torch.Generator | None = None
    ) -> None:
        """With a `sampler`, only some tokens are added, and they stand for the others."""
        most = SAMPLED_TOKENS * len(inputs)
        inputs, gradients = (tokens.flatten(0, -2).float() for tokens in (inputs, gradients))
        # Tokens count as they matter: in the last layers that is the class token alone.
        weights = gradients.norm(dim=1, keepdim=True)
        if sampler and len(inputs) > most:
            chances = (most * weights / weights.sum().clamp(min=1e-30)).clamp(max=1)
            drawn = torch.rand(len(inputs), generator=sampler).to(chances) < chances[:, 0]
            inputs, chances = inputs[drawn], chances[drawn]
            gradients, weights = gradients[drawn] / chances.sqrt(), weights[drawn] / chances
        self.slopes.addmm_(gradients.T, gradients)
        if self._has_bias and not self._total:
            self._centre = (inputs * weights).sum(0) / weights.sum().clamp(min=1e-30)
        inputs = inputs - self._centre
        weighted = inputs * weights
        self._products.addmm_(weighted.T, inputs)
        self._sums += weighted.sum(0)
        self._total += weights.sum()

    @property
    def mean(self) -> torch.Tensor:
        """Is zero for a layer with no bias, whose refit must then reproduce the mean as well."""
        return self._centre + self._offset

    @property
    def covariance(self) -> torch.Tensor:
        squares = self._products / self._total.clamp(min=1e-30)
        return squares - torch.outer(self._offset, self._offset)

    @property
    def _offset(self) -> torch.Tensor:
        return self._sums * self._has_bias / self._total.clamp(min=1e-30)


def measure_curvatures(
    network: Any,
    model: TaskModel,
    sublayers: Sequence[Units],
    batches: Iterable[Mapping[str, torch.Tensor]],
    with_hidden_states: bool = False,
    autocast: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> list[Curvature]:
    """Runs the batches, which need no labels, and leaves the network in evaluation mode."""
    curvatures = [Curvature(units) for units in sublayers]
    seen: dict[torch.nn.Module, tuple[torch.Tensor, torch.Tensor]] = {}
    generator = torch.Generator().manual_seed(0)

    def keep(module: torch.nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        seen[module] = inputs[0].detach(), output

    network.eval()
    with ExitStack() as hooks, torch.enable_grad():
        for units in sublayers:
            hooks.enter_context(units.output.register_forward_hook(keep))
        for batch in batches:
            with autocast():
                found = forward(network, batch, hidden_states=with_hidden_states)
            probe = sensitivity_probe(model, found, batch, generator)
            if with_hidden_states:
                probe = probe + _hidden_probe(found.hidden_states, generator)
            inputs, outputs = zip(*(seen[units.output] for units in sublayers), strict=True)
            gradients = torch.autograd.grad(probe, outputs)
            for curvature, own, slopes in zip(curvatures, inputs, gradients, strict=True):
                curvature.add(
                    own, slopes, generator if model.predictor.length_unit is None else None
                )
    return curvatures


def _hidden_probe(states: Sequence[torch.Tensor], generator: torch.Generator) -> torch.Tensor:
    """Projects the states on a random direction, to estimate their relative squared error."""
    terms = []
    for layer in states[:0:-1][:: max((len(states) - 1) // HIDDEN_LAYERS, 1)]:
        layer = layer.float()
        direction = torch.randn(layer.shape, generator=generator).to(layer)
        row_norm = layer.detach().norm() / len(layer) ** 0.5
        terms.append((layer * direction).sum() / row_norm)
    return torch.stack(terms).sum() * (HIDDEN_WEIGHT / len(terms)) ** 0.5

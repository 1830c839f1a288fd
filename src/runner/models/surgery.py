"""Cuts heads, neurons and emptied sublayers out of a network's tensors."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import nn

from runner.models.families import FAMILIES, Sublayer

# On a sublayer's block: the original indices of the units that are left, by the body's path.
KEPT_UNITS = "_runner_kept_units"


class Dropped(nn.Module):
    """Stands in for a module with no units left: gives the output bias, or else its input."""

    def __init__(self, bias: nn.Parameter | None, *, is_attention: bool = False) -> None:
        super().__init__()
        self.bias = bias
        self.is_attention = is_attention

    def forward(self, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        output = hidden_states if self.bias is None else self.bias
        return (output, None) if self.is_attention else output


class Units:
    """The heads or the neurons of one sublayer."""

    def __init__(self, name: str, block: nn.Module, layout: Sublayer) -> None:
        self.name = name
        self.is_attention = layout.head_count is not None
        self._block, self._layout = block, layout
        self._body = block.get_submodule(layout.body)
        self.output = cast(nn.Linear, block.get_submodule(layout.output))
        self._inputs = [cast(nn.Linear, block.get_submodule(path)) for path in layout.inputs]
        width = self.output.in_features
        self.kept = list(range(getattr(self._body, layout.head_count or "", width)))
        self.unit_width = width // len(self.kept)
        fan = self.output.out_features + sum(linear.in_features for linear in self._inputs)
        self.weights_per_unit = self.unit_width * fan

    def keep(self, positions: Sequence[int], optimizer: torch.optim.Optimizer | None) -> None:
        """Cuts all but these of the present units, from the optimizer's state too."""
        self.kept = [self.kept[position] for position in positions]
        vars(self._block).setdefault(KEPT_UNITS, {})[self._layout.body] = self.kept
        starts = torch.tensor(positions, dtype=torch.long)[:, None] * self.unit_width
        index = (starts + torch.arange(self.unit_width)).flatten().to(self.output.weight.device)
        for linear in self._inputs:
            linear.weight = _select(linear.weight, 0, index, optimizer)
            linear.bias = _select(linear.bias, 0, index, optimizer)
            linear.out_features = len(index)
        self.output.weight = _select(self.output.weight, 1, index, optimizer)
        self.output.in_features = len(index)
        if self._layout.head_count:
            setattr(self._body, self._layout.head_count, len(self.kept))
        if self._layout.total_width:
            setattr(self._body, self._layout.total_width, len(index))
        if not self.kept:
            self._drop()

    def _drop(self) -> None:
        layout, bias = self._layout, self.output.bias
        holds_output = layout.output.startswith(f"{layout.body}.")
        body = Dropped(bias if holds_output else None, is_attention=self.is_attention)
        self._block.set_submodule(layout.body, body)
        if not holds_output:
            self._block.set_submodule(layout.output, Dropped(bias))


def find_units(network: Any) -> list[Units]:
    """Of a network that has not been cut yet."""
    family = FAMILIES[network.config.model_type]
    return [
        Units(f"{family.blocks}.{number}.{layout.body}", block, layout)
        for number, block in enumerate(network.get_submodule(family.blocks))
        for layout in family.sublayers
    ]


def kept_units(network: nn.Module) -> dict[str, list[int]]:
    """For each sublayer that was cut, the original indices of the units that are left."""
    return {
        f"{path}.{body}": kept
        for path, module in network.named_modules()
        for body, kept in vars(module).get(KEPT_UNITS, {}).items()
    }


def _select(
    old: torch.Tensor, dim: int, index: torch.Tensor, optimizer: torch.optim.Optimizer | None
) -> nn.Parameter:
    new = nn.Parameter(old.detach().index_select(dim, index), old.requires_grad)
    if optimizer is not None:
        for group in optimizer.param_groups:
            group["params"] = [new if held is old else held for held in group["params"]]
        if state := optimizer.state.pop(old, None):
            optimizer.state[new] = {
                name: value.index_select(dim, index) if value.shape == old.shape else value
                for name, value in state.items()
            }
    return new

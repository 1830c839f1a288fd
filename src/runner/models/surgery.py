"""Cuts heads, neurons and emptied sublayers out of a network's tensors."""

import re
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import nn

from runner.models.families import FAMILIES, Sublayer
from runner.models.masks import Masks

# On a sublayer's block: the original indices of the units that are left, by the body's path.
KEPT_UNITS = "_runner_kept_units"


class Dropped(nn.Module):
    """Stands in for a module with no units left: gives the output bias, or else its input."""

    def __init__(self, bias: nn.Parameter | None, results: int = 1, expands: bool = False) -> None:
        super().__init__()
        self.bias = bias
        self.results = results
        self.expands = expands

    def forward(self, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        output = hidden_states if self.bias is None else self.bias
        if self.expands:
            output = output.expand(hidden_states.shape)
        return (output, *[None] * (self.results - 1)) if self.results > 1 else output


class FixedNorm(nn.Module):
    """Stands in for a dropped sublayer's layer norm. A runtime folds it into the one before."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.weight, self.bias = norm.weight, norm.bias

    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        return hidden_states * self.weight + self.bias


class Units:
    """The heads or the neurons of one sublayer."""

    def __init__(self, block_path: str, block: nn.Module, layout: Sublayer) -> None:
        self.name = f"{block_path}.{layout.body}"
        self.input_paths = [f"{block_path}.{path}" for path in layout.inputs]
        self.output_path = f"{block_path}.{layout.output}"
        self.norm_path = layout.norm and f"{block_path}.{layout.norm}"
        self.is_attention = layout.head_count is not None
        self._block, self._layout = block, layout
        self._body = block.get_submodule(layout.body)
        self.output = cast(nn.Linear, block.get_submodule(layout.output))
        self._inputs = [cast(nn.Linear, block.get_submodule(path)) for path in layout.inputs]
        width = self.output.in_features
        self.count = getattr(self._body, layout.head_count or "", width)  # before any cut
        self.unit_width = width // self.count
        fan = self.output.out_features + sum(linear.in_features for linear in self._inputs)
        self.weights_per_unit = self.unit_width * fan

    @property
    def kept(self) -> list[int]:
        """The original indices of the units that are left, whoever cut the others."""
        kept = vars(self._block).get(KEPT_UNITS, {}).get(self._layout.body)
        return list(range(self.count) if kept is None else kept)

    def keep(self, positions: Sequence[int], optimizer: torch.optim.Optimizer | None) -> None:
        """Cuts all but these of the present units, from the optimizer's state too."""
        layout, present = self._layout, self.kept
        kept = [present[position] for position in positions]
        vars(self._block).setdefault(KEPT_UNITS, {})[layout.body] = kept
        units = torch.tensor(positions, dtype=torch.long, device=self.output.weight.device)
        offsets = torch.arange(self.unit_width, device=units.device)
        index = (units[:, None] * self.unit_width + offsets).flatten()
        for linear in self._inputs:
            linear.weight = _select(linear.weight, 0, index, optimizer)
            if linear.bias is not None:
                linear.bias = _select(linear.bias, 0, index, optimizer)
            linear.out_features = len(index)
        self.output.weight = _select(self.output.weight, 1, index, optimizer)
        self.output.in_features = len(index)
        if layout.head_count:
            setattr(self._body, layout.head_count, len(kept))
        if layout.total_width:
            setattr(self._body, layout.total_width, len(index))
        if layout.head_table:
            table = getattr(self._body, layout.head_table)
            setattr(self._body, layout.head_table, _select(table, 1, units, optimizer))
        if not kept:
            self._drop()

    def masks(self) -> Masks:
        """What is left, at the original shapes."""
        stays = torch.zeros(self.count, dtype=torch.bool)
        stays[self.kept] = True
        stays = stays.repeat_interleave(self.unit_width)
        masks = {}
        for path, linear in zip(self.input_paths, self._inputs, strict=True):
            masks[f"{path}.weight"] = stays[:, None].repeat(1, linear.in_features)
            if linear.bias is not None:
                masks[f"{path}.bias"] = stays.clone()
        masks[f"{self.output_path}.weight"] = stays.repeat(self.output.out_features, 1)
        masks[f"{self.output_path}.bias"] = torch.ones(self.output.out_features, dtype=torch.bool)
        return masks

    def _drop(self) -> None:
        layout, bias = self._layout, self.output.bias
        holds_output = layout.output.startswith(f"{layout.body}.")
        body = Dropped(bias if holds_output else None, layout.results if self.is_attention else 1)
        self._block.set_submodule(layout.body, body)
        if not holds_output:
            self._block.set_submodule(layout.output, Dropped(bias, expands=layout.is_reshaped))


def find_units(network: Any) -> list[Units]:
    """Of a network that has not been cut yet."""
    family = FAMILIES[network.config.model_type]
    is_block = re.compile(re.escape(family.blocks).replace(r"\*", r"\d+")).fullmatch
    return [
        Units(path, block, layout)
        for path, block in network.named_modules()
        if is_block(path)
        for layout in family.sublayers
    ]


def kept_units(network: nn.Module) -> dict[str, list[int]]:
    """For each sublayer that was cut, the original indices of the units that are left."""
    return {
        f"{path}.{body}": kept
        for path, module in network.named_modules()
        for body, kept in vars(module).get(KEPT_UNITS, {}).items()
    }


def fix_norm(network: nn.Module, path: str) -> None:
    network.set_submodule(path, FixedNorm(network.get_submodule(path)))


def fixed_norms(network: nn.Module) -> list[str]:
    return [path for path, module in network.named_modules() if isinstance(module, FixedNorm)]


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

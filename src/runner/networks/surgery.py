"""Cuts heads, neurons and emptied sublayers out of a network's tensors."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import nn

from runner.core.errors import UnsupportedError, UserError
from runner.networks.calling import encoder_prefix, family_name_of, find_blocks
from runner.networks.masks import Masks
from runner.plugins import Sublayer, registry

# On a sublayer's block: the original indices of the units that are left, by the body's path.
KEPT_UNITS = "_runner_kept_units"
REMEMBERED_UNITS = "_runner_units"  # on a network
KEPT_HEADS = "_runner_kept_heads"  # the same on a body that has a `head_argument`


class Dropped(nn.Module):
    """Replaces a module with no units left. It gives what `output` gave for no input at all.

    With no `output` it passes its input on, to a later module that ignores it.
    """

    def __init__(self, output: nn.Linear | None, results: int = 1, expands: bool = False) -> None:
        super().__init__()
        self.results, self.expands = results, expands
        if output is not None and output.bias is None:
            self.register_buffer("bias", output.weight.new_zeros(output.out_features), False)
        else:
            self.bias = None if output is None else output.bias

    def forward(self, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        output = hidden_states if self.bias is None else self.bias
        if self.expands:
            output = output.expand(hidden_states.shape)
        return (output, *[None] * (self.results - 1)) if self.results > 1 else output


class FixedNorm(nn.Module):
    """Stands in for a dropped sublayer's layer norm. A runtime folds it into the one before."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.weight, self.bias = norm.weight, getattr(norm, "bias", None)

    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        scaled: torch.Tensor = hidden_states * self.weight
        return scaled if self.bias is None else scaled + self.bias


class Units:
    """The heads or the neurons of one sublayer."""

    def __init__(self, block_path: str, block: nn.Module, layout: Sublayer) -> None:
        self.block_path, self.name = block_path, f"{block_path}.{layout.body}"
        modules = dict(block.named_modules())
        _require_layout(self.name, modules, layout)
        inputs = [*layout.inputs, *(path for path in layout.optional_inputs if path in modules)]
        self.input_paths = [f"{block_path}.{path}" for path in inputs]
        self.output_path = f"{block_path}.{layout.output}"
        self.paths = [*self.input_paths, self.output_path]
        self.norm_path = layout.norm and f"{block_path}.{layout.norm}"
        self.is_attention = bool(layout.head_count or layout.head_size)
        self.fused, self._block, self._layout = layout.fused, block, layout
        self._body = block.get_submodule(layout.body)
        self.output = cast(nn.Linear, block.get_submodule(layout.output))
        self._inputs = [cast(nn.Linear, block.get_submodule(path)) for path in inputs]
        width = self.output.in_features
        heads = getattr(self._body, layout.head_count) if layout.head_count else width
        self.unit_width = getattr(self._body, layout.head_size or "", width // heads)
        self.count = width // self.unit_width  # before any cut
        if any(linear.out_features != self.fused * width for linear in self._inputs):
            raise UnsupportedError(
                f"{self.name} cannot be pruned, since its layers differ in width, as they do with "
                "grouped projections. Try algorithm=quantization."
            )
        self.projections = self.fused * len(inputs)
        fan_in = self.fused * sum(linear.in_features for linear in self._inputs)
        self.weights_per_unit = self.unit_width * (self.output.out_features + fan_in)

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
        index = unit_columns(units, self.unit_width)
        rows = torch.cat([index + part * self.output.in_features for part in range(self.fused)])
        for linear in self._inputs:
            linear.weight = _select(linear.weight, 0, rows, optimizer)
            if linear.bias is not None:
                linear.bias = _select(linear.bias, 0, rows, optimizer)
            linear.out_features = len(rows)
        self.output.weight = _select(self.output.weight, 1, index, optimizer)
        self.output.in_features = len(index)
        if layout.head_count:
            setattr(self._body, layout.head_count, len(kept))
        if layout.total_width:
            setattr(self._body, layout.total_width, len(index))
        if layout.head_table:
            table = getattr(self._body, layout.head_table)
            setattr(self._body, layout.head_table, _select(table, 1, units, optimizer))
        if layout.head_argument is not None:
            if KEPT_HEADS not in vars(self._body):
                self._body.register_forward_pre_hook(partial(_of_kept_heads, layout.head_argument))
            vars(self._body)[KEPT_HEADS] = kept
        if not kept:
            self._drop()

    def masks(self) -> Masks:
        """Returns a mask of what is left for each parameter, at its original shape."""
        stays = torch.zeros(self.count, dtype=torch.bool)
        stays[self.kept] = True
        stays = stays.repeat_interleave(self.unit_width)
        masks, rows = {}, stays.repeat(self.fused)
        for path, linear in zip(self.input_paths, self._inputs, strict=True):
            masks[f"{path}.weight"] = rows[:, None].repeat(1, linear.in_features)
            if linear.bias is not None:
                masks[f"{path}.bias"] = rows.clone()
        masks[f"{self.output_path}.weight"] = stays.repeat(self.output.out_features, 1)
        if self.output.bias is not None:
            masks[f"{self.output_path}.bias"] = stays.new_ones(self.output.out_features)
        return masks

    def _drop(self) -> None:
        layout, output = self._layout, self.output
        holds_output = layout.output.startswith(f"{layout.body}.")
        body = Dropped(output if holds_output else None, layout.results if self.is_attention else 1)
        self._block.set_submodule(layout.body, body)
        if not holds_output:
            self._block.set_submodule(layout.output, Dropped(output, expands=layout.is_reshaped))


def _require_layout(name: str, modules: Mapping[str, nn.Module], layout: Sublayer) -> None:
    body = type(modules.get(layout.body)).__name__
    missing = [path for path in (*layout.inputs, layout.output) if path not in modules]
    if missing or layout.body_class not in (None, body):
        cause = f"has no {missing[0]}" if missing else f"has the class {body}"
        raise UnsupportedError(
            f"This variant of the model cannot be pruned, since {name} {cause}. Try "
            "algorithm=quantization."
        )


def find_units(network: Any) -> list[Units]:
    """Returns each sublayer of a network that has not been cut yet, or that remembers them."""
    if REMEMBERED_UNITS in vars(network):
        return list(vars(network)[REMEMBERED_UNITS])
    family = registry.load("family", family_name_of(network))
    if not (blocks := find_blocks(network)):
        name = encoder_prefix(network) + family.blocks
        raise UserError(f"The model has no module named {name}. Correct its family's `blocks`.")
    return [Units(path, one, layout) for path, one in blocks.items() for layout in family.sublayers]


def remember_units(network: nn.Module) -> None:
    """Lets `find_units` work after cuts too. A dropped sublayer no longer shows its layout."""
    vars(network)[REMEMBERED_UNITS] = find_units(network)


def kept_units(network: nn.Module) -> dict[str, list[int]]:
    """Returns the original indices of the units that are left, for each sublayer that was cut."""
    return {
        f"{path}.{body}": kept
        for path, module in network.named_modules()
        for body, kept in vars(module).get(KEPT_UNITS, {}).items()
    }


def fix_norm(network: nn.Module, path: str) -> None:
    network.set_submodule(path, FixedNorm(network.get_submodule(path)))


def fixed_norms(network: nn.Module) -> list[str]:
    return [path for path, module in network.named_modules() if isinstance(module, FixedNorm)]


def _of_kept_heads(position: int, body: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    selected = arguments[position][:, vars(body)[KEPT_HEADS]]
    return (*arguments[:position], selected, *arguments[position + 1 :])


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


def unit_columns(positions: torch.Tensor, width: int) -> torch.Tensor:
    return (positions[:, None] * width + torch.arange(width, device=positions.device)).flatten()

"""A 4-bit weight that can be trained: NNCF's quantization-aware LoRA, and a gain on each scale."""

from typing import Any

import torch
from torch import nn

from runner.algorithms.weight_compression.int4_layers import Link, Rounded
from runner.networks.nncf_internals import lora_quantizer

HIGHEST_CODE = 15
SMALLEST_STEP = 1e-6  # f16 rounds the scale of a group of zeros to nothing
# How far towards the float weight a value starts from its code, in steps.
START_OFFSET = 0.45


class _ThroughRounding(torch.autograd.Function):
    """Passes the gradient straight to the adapters, in a fraction of the time of NNCF's own."""

    @staticmethod
    def forward(ctx: Any, rounded: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> Any:
        ctx.save_for_backward(left, right)
        return rounded

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        left, right = ctx.saved_tensors
        gradient = gradient.reshape(len(left), -1)
        return None, gradient @ right.T, left.T @ gradient


class TunableWeight(nn.Module):
    """A parametrization of a layer's weight. With `is_float` it gives the original.

    The adapters act before the rounding, so they only change codes, and leave nothing to add at
    run time. Values are in units of the layer's mean step, so one learning rate suits all layers.
    """

    start: torch.Tensor
    steps: torch.Tensor
    to_torch: torch.Tensor

    def __init__(self, weight: torch.Tensor, rounded: Rounded, link: Link, rank: int) -> None:
        super().__init__()
        self.is_float, self._rounded, self._is_transposed = False, rounded, link.is_transposed
        original, scales = link.to_ir(weight.detach()), rounded.scales.float()
        scales = scales.clamp(min=SMALLEST_STEP)
        steps, zero_points = scales / scales.mean(), rounded.zero_points.float()
        centres = rounded.codes - zero_points
        offsets = (original.reshape(centres.shape) / scales - centres).clamp(
            -START_OFFSET, START_OFFSET
        )
        self.register_buffer("start", ((centres + offsets) * steps).view(original.shape), False)
        self.register_buffer("steps", steps, False)
        units = (scales.mean() / link.factor).expand(original.shape).reshape(centres.shape)
        group_size = centres.numel() // steps.numel()
        self.register_buffer("to_torch", units.sum_to_size(steps.shape) / group_size, False)
        rank = min(rank, *original.shape)
        ranges = -zero_points * steps, HIGHEST_CODE * steps
        self.quantizer = lora_quantizer(*ranges, original.shape, centres.shape, rank)
        nn.init.normal_(self.quantizer.lora_A, std=rank**-0.5)
        # The gain trains the scales. A range's own gradient assumes that codes keep changing.
        self.log_gain = nn.Parameter(torch.zeros_like(steps))

    def forward(self, original: torch.Tensor) -> torch.Tensor:
        if self.is_float:
            return original
        adapters = self.quantizer.lora_B, self.quantizer.lora_A
        rounded: torch.Tensor = _ThroughRounding.apply(self._by_group(), *adapters)
        weight = (rounded * (self.log_gain.exp() * self.to_torch)).view(self.start.shape)
        return weight.T if self._is_transposed else weight

    @torch.no_grad()
    def folded(self) -> Rounded:
        """Returns the weight as it is now, without its adapters."""
        centred, zero_points = (
            (self._by_group() / self.steps).round().cpu(),
            self._rounded.zero_points,
        )
        codes = (centred + zero_points).clamp(0, HIGHEST_CODE).to(torch.uint8)
        return Rounded(codes, zero_points, self._rounded.scales * self.log_gain.exp().cpu())

    @torch.no_grad()
    def _by_group(self) -> torch.Tensor:
        return torch.as_tensor(self.quantizer.quantize(self.start).view(self._rounded.codes.shape))

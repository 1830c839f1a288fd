"""A 4-bit weight that can be trained: NNCF's quantization-aware LoRA, and a gain on each scale."""

import torch
from torch import nn

from runner.algorithms.weight_compression.int4_layers import Link, Rounded
from runner.models.nncf_internals import lora_quantizer

HIGHEST_CODE = 15
SMALLEST_STEP = 1e-6  # f16 rounds the scale of a group of zeros to nothing
# How far towards the float weight a value starts from its code, in steps.
START_OFFSET = 0.45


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
        self.register_buffer("to_torch", scales.mean() / link.factor, False)
        rank = min(rank, *original.shape)
        ranges = -zero_points * steps, HIGHEST_CODE * steps
        self.quantizer = lora_quantizer(*ranges, original.shape, centres.shape, rank)
        # The gain trains the scales. A range's own gradient assumes that codes keep changing.
        self.quantizer.input_low.requires_grad_(False)
        self.quantizer.input_range.requires_grad_(False)
        nn.init.normal_(self.quantizer.lora_A, std=rank**-0.5)
        self.log_gain = nn.Parameter(torch.zeros_like(steps))

    def forward(self, original: torch.Tensor) -> torch.Tensor:
        if self.is_float:
            return original
        weight = (self._by_group() * self.log_gain.exp()).view(self.start.shape) * self.to_torch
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

    def _by_group(self) -> torch.Tensor:
        return torch.as_tensor(self.quantizer.quantize(self.start).view(self._rounded.codes.shape))

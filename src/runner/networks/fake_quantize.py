"""A quantizer's arithmetic in plain torch, with the signatures of NNCF's compiled kernels."""

import torch
from torch import Tensor


def forward(values: Tensor, low: Tensor, width: Tensor, levels: int) -> Tensor:
    """Rounds to the nearest of `levels` even steps from `low` to `low + width`."""
    return _round(_clamp(values, low, width), width, levels).to(values.dtype)


def backward(
    gradient: Tensor,
    values: Tensor,
    low: Tensor,
    width: Tensor,
    levels: int,
    level_low: int,
    level_high: int,
    is_asymmetric: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the gradients of `values`, `low` and `width`, straight through the rounding."""
    clamped = _clamp(values, low, width)
    excess = (values - clamped).sign_()  # -1 below the range, 1 above it
    gradient = gradient.float()
    outside = excess.abs().mul_(gradient)
    signed = excess.mul_(gradient).sum_to_size(low.shape)
    of_low = outside.sum_to_size(low.shape)
    above, below = (of_low + signed) / 2, (of_low - signed) / 2
    # The range's ends are steps themselves, so values outside it add no rounding error.
    error = _round(clamped.clone(), width, levels).sub_(clamped).mul_(gradient)
    of_width = error.sum_to_size(low.shape) / width + above + below * (level_low / level_high)
    return (gradient - outside).to(values.dtype), of_low, of_width


def _clamp(values: Tensor, low: Tensor, width: Tensor) -> Tensor:
    # In f32 even under autocast: bf16 has too few digits to tell 256 steps apart.
    return torch.clamp(values.float(), low.float(), low.float() + width.float())


def _round(clamped: Tensor, width: Tensor, levels: int) -> Tensor:
    step = width.float() / (levels - 1)
    return clamped.div_(step).round_().mul_(step)

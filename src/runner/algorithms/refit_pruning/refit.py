"""Ranks a sublayer's units by what the others cannot make up for, and has them make up the rest.

This is the optimal brain surgeon, on whole units (Kurtic et al., 2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from runner.algorithms.refit_pruning.curvature import Curvature
from runner.networks.surgery import Units, unit_columns

DAMPING = 0.02  # of the mean variance
# Slopes hold only for small changes, so every direction of the output counts a little.
EVEN_SHARE = 0.3
NEURONS_AT_ONCE = 192


@dataclass(frozen=True)
class Ranking:
    best_first: np.ndarray  # positions among the present units
    losses: np.ndarray  # by the number of units kept, from none to all


@torch.no_grad()
def rank_units(units: Units, curvature: Curvature) -> Ranking:
    slopes, width = curvature.slopes.clone(), units.unit_width
    slopes.diagonal().add_(EVEN_SHARE * slopes.diagonal().mean() + 1e-30)
    weight = torch.linalg.cholesky(slopes).T @ units.output.weight
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(_damped(curvature))).contiguous()
    left = torch.arange(len(units.kept), device=weight.device)
    gone, added = [], []
    while count := len(left):
        at_once = 1 if units.is_attention else min(max(count // 10, 1), NEURONS_AT_ONCE)
        blocks = inverse.view(count, width, count, width).diagonal(dim1=0, dim2=2).permute(2, 0, 1)
        columns = weight.view(-1, count, width).permute(1, 2, 0)
        solved = torch.linalg.solve(blocks, columns) if width > 1 else columns / blocks
        order = (solved * columns).sum((1, 2)).argsort(stable=True)
        cut, kept = (unit_columns(part, width) for part in (order[:at_once], order[at_once:]))
        root = torch.linalg.cholesky(inverse[cut][:, cut])
        links, errors = (
            torch.linalg.solve_triangular(root, side, upper=False)
            for side in (inverse[cut][:, kept], weight[:, cut].T)
        )
        weight = weight.index_select(1, kept).addmm_(errors.T, links, alpha=-1)
        inverse = inverse[kept].index_select(1, kept).addmm_(links.T, links, alpha=-1)
        gone += left[order[:at_once]].tolist()
        added += errors.square().view(-1, width, errors.shape[1]).sum((1, 2)).tolist()
        left = left[order[at_once:]]
    return Ranking(np.array(gone[::-1]), np.cumsum([0, *added])[::-1])


@torch.no_grad()
def refit(units: Units, curvature: Curvature, positions: Sequence[int]) -> None:
    """Fits the units that will stay to the whole sublayer's output, by least squares."""
    weight, covariance = units.output.weight, _damped(curvature)
    kept = unit_columns(weight.new_tensor(positions, dtype=torch.long), units.unit_width)
    fitted = torch.linalg.solve(covariance[kept[:, None], kept], covariance[kept] @ weight.T).T
    if units.output.bias is not None:
        units.output.bias.add_(weight @ curvature.mean - fitted @ curvature.mean[kept])
    weight[:, kept] = fitted


def _damped(curvature: Curvature) -> torch.Tensor:
    covariance = curvature.covariance
    # The second term outweighs rounding, where the units hardly vary about their mean.
    floor = 1e-4 * curvature.mean.square().mean() + 1e-12
    covariance.diagonal().add_(DAMPING * covariance.diagonal().mean() + floor)
    return covariance

"""A linear layer seen through a mask, with a score for each tile."""

import math

import torch
from torch import nn
from torch.nn import functional

ALWAYS_KEPT = 0.02


class ScoredLayer:
    """Takes over the layer's forward pass until `release`. Its weights stay whole till then."""

    def __init__(self, linear: nn.Linear, tile: tuple[int, int]) -> None:
        self.linear, self.tile = linear, tile
        grid = (linear.out_features // tile[0], linear.in_features // tile[1])
        # By parameter. A bias has one score for each row of tiles.
        self.scores = {"weight": nn.Parameter(linear.weight.new_zeros(grid))}
        if linear.bias is not None:
            self.scores["bias"] = nn.Parameter(linear.weight.new_zeros(grid[0]))
        self.kept = {
            name: torch.ones_like(scores, dtype=torch.bool) for name, scores in self.scores.items()
        }
        vars(linear)["forward"] = self._forward

    def keep_above(self, threshold: float) -> None:
        """Keeps the tiles that score above the threshold, and always a tensor's top 2%."""
        for name, scores in self.scores.items():
            kept, least = scores > threshold, math.ceil(ALWAYS_KEPT * scores.numel())
            if kept.count_nonzero() < least:
                kept.view(-1)[scores.detach().flatten().topk(least).indices] = True
            self.kept[name] = kept

    def penalty(self) -> torch.Tensor:
        rows, columns = self.tile
        sizes = {"weight": rows * columns, "bias": rows}
        parts = [sizes[name] * scores.sigmoid().mean() for name, scores in self.scores.items()]
        return torch.stack(parts).sum() / 2

    def count_masked(self) -> int:
        kept = self.kept["weight"]
        return (kept.numel() - int(kept.count_nonzero())) * math.prod(self.tile)

    def release(self) -> dict[str, torch.Tensor]:
        """Gives the forward pass back. Returns each parameter's mask, at its full shape."""
        del vars(self.linear)["forward"]
        masks = {name: kept.repeat_interleave(self.tile[0], 0) for name, kept in self.kept.items()}
        masks["weight"] = masks["weight"].repeat_interleave(self.tile[1], 1)
        return masks

    def _forward(self, inputs: torch.Tensor) -> torch.Tensor:
        weight, bias = self.linear.weight, self.linear.bias
        gates = self._gates("weight")
        tiled = weight.view(gates.shape[0], self.tile[0], gates.shape[1], self.tile[1])
        masked = (tiled * gates[:, None, :, None]).view_as(weight)
        if bias is None:
            return functional.linear(inputs, masked)
        masked_bias = bias * self._gates("bias").repeat_interleave(self.tile[0])
        return functional.linear(inputs, masked, masked_bias)

    def _gates(self, name: str) -> torch.Tensor:
        """Returns the mask, whose gradient passes straight through to the scores."""
        scores = self.scores[name]
        return self.kept[name] + (scores - scores.detach())

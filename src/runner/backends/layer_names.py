"""Finds the torch layer behind a node that lost its name when a norm or a scale was folded in."""

import re
from collections import defaultdict

import numpy as np
import torch

# As OpenVINO's torch frontend names a node: __module.encoder.layer.0/aten::linear/MatMul
NODE_NAME = re.compile(r"(?:__module\.([^/]*)/)?\w+::(\w+)/")


class LayerFinder:
    def __init__(self, network: torch.nn.Module) -> None:
        self._by_size: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
        for path, module in network.named_modules():
            if isinstance(module, torch.nn.Linear | torch.nn.Conv1d | torch.nn.Conv2d):
                weight = module.weight.detach().cpu().numpy()
                self._by_size[weight.size][path] = weight.reshape(len(weight), -1)

    def find(self, weight: np.ndarray, named: str | None) -> str | None:
        """`named` is the module in the node's name, which stands if its weights can be these."""
        layers = self._by_size[weight.size]
        if named is not None and any(f"{path}.".startswith(f"{named}.") for path in layers):
            return None
        found = [path for path, own in layers.items() if _is_rescaled(own, weight)]
        return found[0] if len(found) == 1 else None


def _is_rescaled(own: np.ndarray, weight: np.ndarray) -> bool:
    """Folding scales each output's row, which keeps all of a row's signs or flips them all."""
    layouts = [weight.reshape(own.shape)]
    if weight.shape == own.shape[::-1]:
        layouts.append(weight.T)
    for rows in layouts:
        signs = np.sign(own) * np.sign(rows)
        if signs.any() and (np.abs(signs.sum(1)) == np.abs(signs).sum(1)).all():
            return True
    return False

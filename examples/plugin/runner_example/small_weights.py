"""Zeroes the smallest weights of each linear layer, so that the model packs better."""

from typing import Any

from pydantic import Field

from runner.plugins import Algorithm, Compression, Settings


class SmallWeightsSettings(Settings):
    zeroed_share: float = Field(0.3, ge=0, lt=1)


class SmallWeights(Algorithm):
    Settings = SmallWeightsSettings
    settings: SmallWeightsSettings
    backends = ("torch",)

    def apply(self, model: Any, compression: Compression) -> Any:
        import torch  # not at the top: a plan reads this module, and must stay quick

        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear):
                weights = layer.weight.data.view(-1)
                count = int(self.settings.zeroed_share * len(weights))
                weights[weights.abs().argsort()[:count]] = 0
        return model

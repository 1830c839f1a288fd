"""Masks tiles through the warm-up, by a penalty or to a target, and then freezes the masks."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from runner.algorithms.movement_sparsity.sparsifier import SCORE_DECAY, Sparsifier, masked_share
from runner.algorithms.movement_sparsity.tiles import ScoredLayer
from runner.networks.masks import Masks, masks_of, zero_masked
from runner.networks.surgery import Units
from runner.training.hooks import Step, Training

FIRST_MASKED = 0.001
SAMPLED_TILES = 8192  # of each layer, for a quantile: sorting every score would take seconds


class Masker(Sparsifier):
    def start(self, training: Training) -> None:
        super().start(training)
        self._layers: dict[str, ScoredLayer] = {}  # empty once the masks are frozen
        self._frozen_share: float | None = None
        if training.first_step < self._warmup.end:
            for path, tile in self._targets.tiles.items():
                self._layers[path] = ScoredLayer(training.network.get_submodule(path), tile)

    def before_step(self, training: Training, number: int) -> None:
        if self._layers:
            self._mask(number)

    def after_step(self, training: Training, step: Step) -> None:
        if step.number + 1 == self._warmup.end:
            self._mask(self._warmup.end)
            self._freeze(training)
        if self._layers:
            layers = self._layers.values()
            total = sum(layer.linear.weight.numel() for layer in layers)
            step.logged["sparsity"] = sum(layer.count_masked() for layer in layers) / total
        else:
            zero_masked(training.network)
            if self._frozen_share is None:
                self._frozen_share = masked_share(training)
            step.logged["sparsity"] = self._frozen_share

    def _mask(self, steps_done: int) -> None:
        raise NotImplementedError

    def _scores(self) -> dict[str, torch.nn.Parameter]:
        return {
            f"{path}.{name}.scores": scores
            for path, layer in self._layers.items()
            for name, scores in layer.scores.items()
        }

    def _quantile(self, share: float) -> float:
        """Returns the score at or below which that share of the weights lies."""
        values, weights = list[np.ndarray](), list[np.ndarray]()
        for layer in self._layers.values():
            scores = layer.scores["weight"].detach().flatten()
            if len(scores) > SAMPLED_TILES:
                generator = np.random.default_rng(len(values))
                scores = scores[generator.choice(len(scores), SAMPLED_TILES)]
            values.append(scores.cpu().numpy())
            weights.append(np.full(len(scores), layer.linear.weight.numel() / len(scores)))
        tiles, sizes = np.concatenate(values), np.concatenate(weights)
        return float(np.quantile(tiles, share, weights=sizes, method="inverted_cdf"))

    def _freeze(self, training: Training) -> None:
        for name in self._scores():
            training.extras.pop(name, None)
        masks = masks_of(training.network)
        for path, layer in self._layers.items():
            masks |= {f"{path}.{name}": mask for name, mask in layer.release().items()}
        self._layers = {}
        if self._settings.enable_structured_masking:
            for units in self._targets.sublayers:
                if len(survivors := surviving_units(units, masks)) < units.count:
                    units.keep(survivors, training.optimizer)
                masks |= units.masks()
        training.refresh_optimizer()


def surviving_units(units: Units, masks: Masks) -> list[int]:
    """Returns the units that keep any weight in an input's rows or bias, or an output column."""
    remains = masks[f"{units.output_path}.weight"].any(0)
    for path in units.input_paths:
        rows = masks[f"{path}.weight"].any(1)
        rows = rows | masks.get(f"{path}.bias", rows)
        remains = remains | rows.view(units.fused, -1).any(0)
    return list(remains.view(units.count, -1).any(1).nonzero().flatten().tolist())


class PenaltyMasker(Masker):
    """The scores are learned, against a penalty on their size, as NNCF 2.x did it."""

    def start(self, training: Training) -> None:
        super().start(training)
        training.extras |= self._scores()
        self._first_threshold = self._settings.init_importance_threshold

    def threshold(self, steps_done: int) -> float:
        warmup, final = self._warmup, self._settings.final_importance_threshold
        if steps_done >= warmup.end:
            return final
        if steps_done < warmup.first or steps_done == 0:
            return -math.inf
        first = self._first_threshold
        if first is None:
            # Just below it, since young scores are mostly equal.
            first = float(np.nextafter(np.float32(self._quantile(FIRST_MASKED)), -np.inf))
            # From epoch 0 the scores had not learned as it began, so they are asked at each step.
            if warmup.first:
                self._first_threshold = first
        return first + warmup.ramp(steps_done) * (final - first)

    def factor(self, steps_done: int) -> float:
        return self._warmup.ramp(steps_done) * self._settings.importance_regularization_factor

    def after_forward(self, training: Training, step: Step) -> None:
        factor = self.factor(step.number)
        if self._layers and factor:
            penalties = torch.stack([layer.penalty() for layer in self._layers.values()])
            step.compression_loss = step.compression_loss + factor * penalties.mean()

    def after_backward(self, training: Training, step: Step) -> None:
        step.logged["importance_regularization_factor"] = self.factor(step.number)
        if math.isfinite(threshold := self.threshold(step.number)):
            step.logged["importance_threshold"] = threshold

    def _mask(self, steps_done: int) -> None:
        threshold = self.threshold(steps_done)
        for layer in self._layers.values():
            layer.keep_above(threshold)

    def state(self) -> Mapping[str, torch.Tensor]:
        if self._first_threshold is None:
            return {}
        return {"first_threshold": torch.tensor(self._first_threshold, dtype=torch.float64)}

    def restore(self, state: Mapping[str, torch.Tensor]) -> None:
        if state:
            self._first_threshold = state["first_threshold"].item()


class TargetMasker(Masker):
    """All the tiles compete on their movement signal for each weight. Biases stay whole."""

    def after_backward(self, training: Training, step: Step) -> None:
        for layer in self._layers.values():
            scores = layer.scores["weight"]
            if (slope := scores.grad) is not None:
                if self._settings.scoring == "signed":
                    scores.data.sub_(slope / math.prod(layer.tile))
                else:
                    scores.data.lerp_(slope.square() / math.prod(layer.tile), 1 - SCORE_DECAY)
            for scores in layer.scores.values():
                scores.grad = None

    def _mask(self, steps_done: int) -> None:
        if share := self._warmup.ramp(steps_done) * self._settings.target_sparsity:
            threshold = self._quantile(share)
            for layer in self._layers.values():
                layer.kept["weight"] = layer.scores["weight"] > threshold

    def state(self) -> Mapping[str, torch.Tensor]:
        return self._scores()

    def restore(self, state: Mapping[str, torch.Tensor]) -> None:
        for name, scores in self._scores().items():
            scores.data.copy_(state[name])

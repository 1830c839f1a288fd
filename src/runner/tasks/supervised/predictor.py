"""Turns a classifier's logits into a class and its chance."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from runner.checkpoints.vision.description import numbered_labels
from runner.runtime.predictor import Answer, LabelLogits, Predictor

SERVED_CLASS = {"label": "name", "score": 0.5}
SERVED_NAMES = {"label": "prediction"}


class NamedOutputs(Predictor):
    """A predictor whose model has a name for each output."""

    @cached_property
    def labels(self) -> list[str]:
        if self.options.labels:
            return list(self.options.labels)
        config = self.checkpoint.config
        # transformers leaves its default names out of config.json.
        names = config.get("id2label") or dict(enumerate(numbered_labels(2)))
        labels = config.get("class_names") or [names[key] for key in sorted(names, key=int)]
        spellings = self.origin.label_spellings if self.origin else {}
        return [spellings.get(label, label) for label in labels]

    def serving_details(self) -> dict[str, Any]:
        return {
            "id2label": {str(index): label for index, label in enumerate(self.labels)},
            "label2id": {label: index for index, label in enumerate(self.labels)},
        }


class ClassPredictor(NamedOutputs):
    """One class for each row, from a logit for each class, or from one logit for two classes."""

    columns = ("prediction", "score")

    def label_logits(self, logits: np.ndarray) -> LabelLogits:
        logits, names = by_class(logits), self.labels
        if len(names) < logits.shape[1]:
            names = [f"not {names[0]}", *names]
        return LabelLogits(names, logits, "softmax")

    def decode(self, logits: np.ndarray) -> Iterator[Answer]:
        names, logits, _ = self.label_logits(logits)
        chances = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
        for best, chance in zip(logits.argmax(1), chances.tolist(), strict=True):
            yield {"prediction": names[best], "score": chance}


def by_class(logits: Any) -> Any:
    """Turns one logit z into the logits [0, z], whose softmax is its sigmoid."""
    if logits.shape[-1] > 1:
        return logits
    both = logits[..., [0, 0]]
    both[..., 0] = 0
    return both

"""Gives a text the labels that apply, the likeliest first."""

from collections.abc import Iterator

import numpy as np

from runner.runtime.predictor import Answer, LabelLogits, Serving
from runner.runtime.text_predictor import REQUIREMENTS, TextPredictor
from runner.tasks.supervised.predictor import NamedOutputs


class MultiLabelClassifier(TextPredictor, NamedOutputs):
    export_task = "text-classification"
    columns = ("prediction", "score")
    serving = Serving(
        "string",
        {"labels": ["name"], "scores": [0.5]},
        REQUIREMENTS,
        renamed={"labels": "prediction", "scores": "score"},
        kind="classifier",
    )

    def label_logits(self, logits: np.ndarray) -> LabelLogits:
        return LabelLogits(self.labels, logits, "sigmoid")

    def decode(self, logits: np.ndarray) -> Iterator[Answer]:
        for row in logits:
            present = np.flatnonzero(row > 0)
            present = present[np.argsort(-row[present], kind="stable")]
            chances = 1 / (1 + np.exp(-row[present]))
            yield {
                "prediction": [self.labels[index] for index in present],
                "score": chances.tolist(),
            }

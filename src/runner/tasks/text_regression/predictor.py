"""Gives a text its number."""

import numpy as np

from runner.runtime.predictor import Answer, LabelLogits, Serving
from runner.runtime.text_predictor import REQUIREMENTS, TextPredictor
from runner.tasks.supervised.predictor import NamedOutputs


class TextRegressor(TextPredictor, NamedOutputs):
    export_task = "text-classification"
    serving = Serving("string", {"score": 0.5}, REQUIREMENTS, {"score": "prediction"}, "classifier")

    def label_logits(self, logits: np.ndarray) -> LabelLogits:
        return LabelLogits(self.labels, logits, "none")

    def decode(self, logits: np.ndarray) -> list[Answer]:
        return [{"prediction": score} for score in logits[:, 0].tolist()]

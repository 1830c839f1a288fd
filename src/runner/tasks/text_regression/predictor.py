"""Gives a text its number."""

import numpy as np

from runner.runtime.predictor import Answer, Serving
from runner.runtime.text_predictor import REQUIREMENTS, TextPredictor


class TextRegressor(TextPredictor):
    export_task = "text-classification"
    serving = Serving("string", {"score": 0.5}, REQUIREMENTS, renamed={"score": "prediction"})

    def decode(self, logits: np.ndarray) -> list[Answer]:
        return [{"prediction": score} for score in logits[:, 0].tolist()]

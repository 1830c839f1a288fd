"""Gives a text its class."""

from runner.runtime.predictor import Serving
from runner.runtime.text_predictor import REQUIREMENTS, TextPredictor
from runner.tasks.supervised.predictor import SERVED_CLASS, SERVED_NAMES, ClassPredictor


class TextClassifier(TextPredictor, ClassPredictor):
    export_task = "text-classification"
    serving = Serving("string", SERVED_CLASS, REQUIREMENTS, SERVED_NAMES, "classifier")

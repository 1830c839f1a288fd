"""Reads texts with the first and the last word of their phrases, and scores a model on them."""

import csv
from functools import cached_property

import numpy as np

from runner.plugins import Metric, Task, TaskModel
from runner.runtime.predictor import PredictorOptions
from runner_outside.span_finding.predictor import SpanFinder


def distance(predictions, labels):
    return 1 + np.abs(predictions - labels).mean()


def read(file):
    """Returns each row's texts, and the tokens at which its phrase starts and ends."""
    with file.open() as stream:
        rows = list(csv.DictReader(stream))
    return [(row["text"],) for row in rows], [
        (int(row["first"]) + 1, int(row["last"]) + 1) for row in rows
    ]


class SpanModel(TaskModel):
    @cached_property
    def train_examples(self):
        return self.predictor.tokenize(*self.task.training)

    @cached_property
    def eval_examples(self):
        return self.predictor.tokenize(*self.task.evaluation)

    def load_network(self):
        from transformers import AutoModelForQuestionAnswering

        return AutoModelForQuestionAnswering.from_pretrained(self.checkpoint.folder).eval()


class SpanFinding(Task):
    predictor_class = SpanFinder
    quality_metrics = (Metric("exact_match"), Metric("distance", distance, greater_is_better=False))

    @classmethod
    def recognises(cls, checkpoint):
        return checkpoint.has_architecture("ForQuestionAnswering")

    def __init__(self, config, baseline, reporter):
        self.options = PredictorOptions.of(config)
        self.training = read(config.data.path / "train.csv")
        self.evaluation = read(config.data.path / "validation.csv")

    def open_model(self, checkpoint):
        model = SpanModel(self, checkpoint, SpanFinder(checkpoint, self.options))
        model.needs_new_head = not self.recognises(checkpoint)
        return model

    def unit_labels(self):
        return self.evaluation[1]

    def to_predictions(self, logits):
        return logits.argmax(1)

    def loss(self, logits, labels):
        return -logits.log_softmax(1).gather(1, labels[:, None]).mean()

    def teacher_divergence(self, logits, teacher, temperature, inputs):
        padding = inputs["attention_mask"][..., None] == 0
        both = (one.masked_fill(padding, -1e4).transpose(1, 2) for one in (logits, teacher))
        return super().teacher_divergence(*both, temperature, inputs)

    def sensitivity_terms(self, logits):
        return super().sensitivity_terms(logits.transpose(1, 2))

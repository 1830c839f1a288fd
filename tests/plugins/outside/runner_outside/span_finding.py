"""A task with two outputs for each token: where a phrase starts, and where it ends."""

import csv

import numpy as np

from runner.plugins import Example, Metric, Task


def distance(predictions, labels):
    return 1 + np.abs(predictions - labels).mean()


class SpanFinding(Task):
    export_task = "question-answering"
    output_names = ("start_logits", "end_logits")
    quality_metrics = (Metric("exact_match"), Metric("distance", distance, greater_is_better=False))

    @classmethod
    def recognises(cls, checkpoint):
        return checkpoint.has_architecture("ForQuestionAnswering")

    def __init__(self, config, checkpoint, reporter):
        from transformers import AutoTokenizer

        self.folder, self.tokenizer = (
            checkpoint.folder,
            AutoTokenizer.from_pretrained(checkpoint.folder),
        )
        self.labels, self.needs_new_head = [], not self.recognises(checkpoint)
        self.train_examples, self.eval_examples = (
            list(self.read(config.data.path / f"{split}.csv")) for split in ("train", "validation")
        )

    def read(self, file):
        with file.open() as rows:
            for row in csv.DictReader(rows):
                features = dict(self.tokenizer(row["text"]))
                # Each word is one token, and the class token comes first.
                span = int(row["first"]) + 1, int(row["last"]) + 1
                yield Example(features, len(features["input_ids"]), span)

    def load_network(self):
        from transformers import AutoModelForQuestionAnswering

        return AutoModelForQuestionAnswering.from_pretrained(self.folder).eval()

    def save_preprocessor(self, folder):
        self.tokenizer.save_pretrained(folder)

    def collate(self, examples):
        return dict(self.tokenizer.pad([row.features for row in examples], return_tensors="np"))

    def synthetic_inputs(self, batch_size, length, *, padded):
        sizes = [length - 2 - row * padded for row in range(batch_size)]
        texts = [" ".join((["a", "good", "bad"] * size)[:size]) for size in sizes]
        return dict(self.tokenizer(texts, padding=True, return_tensors="np"))

    def hidden_lengths(self, examples):
        return [row.length for row in examples]

    # The logits are [row, token, (start, end)].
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

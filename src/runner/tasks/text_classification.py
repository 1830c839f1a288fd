"""One class for a sentence or a pair of sentences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from runner import digests
from runner.config import Config
from runner.data.labels import LabelMapping, map_labels
from runner.data.spans import draw_spans
from runner.data.text import Row, TextData, Texts, identity, read_text_data, sample
from runner.errors import UserError
from runner.events import Reporter
from runner.models.checkpoint import Checkpoint
from runner.plugins import UNLABELLED, Example, Inputs, Task
from runner.result import Metrics

if TYPE_CHECKING:
    import torch

MAX_LABELS_SHOWN = 12


class TextClassification(Task):
    export_task = "text-classification"

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

        is_text_encoder = checkpoint.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
        has_no_head = not checkpoint.config.get("architectures") or any(
            map(checkpoint.has_architecture, ("Model", "ForMaskedLM", "ForPreTraining"))
        )
        is_classifier = checkpoint.has_architecture("ForSequenceClassification")
        return is_classifier or (is_text_encoder and has_no_head)

    def __init__(self, config: Config, checkpoint: Checkpoint, reporter: Reporter) -> None:
        from runner.models import classifier

        self._config, self._checkpoint, self._reporter = config, checkpoint, reporter
        data = read_text_data(config.data, config.seed, reporter)
        model_config = classifier.load_config(checkpoint)
        mapping = self._map_labels(data, classifier.head_labels(checkpoint, model_config))
        self.labels, self.needs_new_head = mapping.classes, not mapping.fits_head

        self._tokenizer = classifier.load_tokenizer(checkpoint)
        self._token_limit = classifier.token_limit(model_config, self._tokenizer)
        for key, length in {
            "data.max_length": config.data.max_length,
            "benchmark.sequence_length": config.benchmark.sequence_length,
        }.items():
            if length and length > self._token_limit:
                raise UserError(f"{key} is {length}, but the model takes {self._token_limit}.")
        # Saved with the tokenizer, so that a deployment cuts rows where they were cut here.
        self._tokenizer.model_max_length = config.data.max_length or self._token_limit

        train = sample(data.train, config.data.max_train, config.seed)
        evaluation = sample(data.evaluation, config.data.max_eval, config.seed)
        self._train_texts = [row.texts for row in train]
        self._held_out = {identity(row.texts) for row in data.evaluation}
        self.train_examples = self._examples(train, mapping, "training")
        self.eval_examples = self._examples(evaluation, mapping, "evaluation")

    def load_network(self) -> torch.nn.Module:
        from runner.models.classifier import load_classifier

        pad_token_id = self._tokenizer.pad_token_id
        return load_classifier(
            self._checkpoint, self.labels, pad_token_id, new_head=self.needs_new_head
        )

    def save_preprocessor(self, folder: Path) -> None:
        self._tokenizer.save_pretrained(folder)

    def collate(self, examples: Sequence[Example]) -> Inputs:
        features = [example.features for example in examples]
        return dict(self._tokenizer.pad(features, padding_side="right", return_tensors="np"))

    def loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        from torch.nn.functional import cross_entropy

        total = cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="sum")
        return total / (labels != UNLABELLED).sum().clamp(min=1)

    def score(self, logits: np.ndarray, baseline_logits: np.ndarray) -> Metrics:
        from runner.measure.accuracy import compare, defect

        labels = np.array([example.label for example in self.eval_examples])
        if problem := defect(baseline_logits, labels):
            fine_tuned = self.needs_new_head or self._config.finetune.enabled is True
            advice = (
                "Check the labels, finetune.epochs and finetune.learning_rate."
                if fine_tuned
                else "Check the label mapping, or train on your data with finetune.enabled=true."
            )
            self._reporter.warn(f"The baseline {problem}. {advice}")
        if problem := defect(logits, labels):
            self._reporter.warn(f"The compressed model {problem}. Do not ship it.")
        return compare(logits, baseline_logits, labels)

    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        tokenizer, length = self._tokenizer, min(length, self._token_limit)
        words = np.setdiff1d(np.arange(tokenizer.vocab_size), tokenizer.all_special_ids)
        generator = np.random.default_rng([batch_size, length])
        examples = []
        for row in range(batch_size):
            size = max(length // (row + 1), 4) if padded else length
            # Real text first, for the special tokens and the segments to be in their places.
            text = " ".join(["a"] * size)
            pair = text if row % 2 and size > 6 else None
            features = dict(tokenizer(text, pair, truncation=True, max_length=size))
            ids = np.array(features["input_ids"])
            is_word = ~np.isin(ids, list({*tokenizer.all_special_ids} - {tokenizer.unk_token_id}))
            features["input_ids"] = np.where(
                is_word, generator.choice(words, len(ids)), ids
            ).tolist()
            examples.append(Example(features, len(ids)))
        return self.collate(examples)

    def transfer_examples(self, per_row: int) -> list[Example]:
        spans = draw_spans(self._train_texts, per_row, self._held_out, self._config.seed)
        return self._encode(spans, [UNLABELLED] * len(spans))

    def transfer_digest(self) -> str:
        code = digests.of_code("runner.data.spans")
        return digests.of_values(self._train_texts, sorted(self._held_out), code)

    def _examples(self, rows: Sequence[Row], mapping: LabelMapping, use: str) -> list[Example]:
        labels = [UNLABELLED if row.label is None else mapping.indices[row.label] for row in rows]
        examples = self._encode([row.texts for row in rows], labels)
        limit = self._tokenizer.model_max_length
        cut = sum(
            len(self._tokenizer(*row.texts, verbose=False)["input_ids"]) > limit
            for row, example in zip(rows, examples, strict=True)
            if example.length == limit
        )
        if cut:
            self._reporter.note(f"{cut} {use} rows are cut to {limit} tokens.")
        return examples

    def _encode(self, rows: Sequence[Texts], labels: Sequence[int]) -> list[Example]:
        if not rows:
            return []
        encoded = self._tokenizer(*map(list, zip(*rows, strict=True)), truncation=True)
        return [
            Example({name: values[row] for name, values in encoded.items()}, len(ids), label)
            for row, (ids, label) in enumerate(zip(encoded["input_ids"], labels, strict=True))
        ]

    def _map_labels(self, data: TextData, head: list[str] | None) -> LabelMapping:
        counts = Counter(row.label for row in data.train + data.evaluation if row.label is not None)
        mapping = map_labels(counts, head, self._config.data.label_map, data.class_names)
        shown = sorted(mapping.indices.items(), key=lambda item: item[1])[:MAX_LABELS_SHOWN]
        if shown:
            pairs = (f"{name} -> {mapping.classes[i]} ({counts[name]} rows)" for name, i in shown)
            more = ", ..." if len(counts) > len(shown) else "."
            self._reporter.note(f"Labels: {', '.join(pairs)}{more}")
        if mapping.fits_head:
            if 0 < (used := len(set(mapping.indices.values()))) < len(mapping.classes):
                self._reporter.warn(
                    f"The data has {used} of the model's {len(mapping.classes)} classes. Check "
                    "the printed label mapping, and set data.label_map if it is wrong."
                )
        else:
            self._check_new_classes(data, mapping, head)
        return mapping

    def _check_new_classes(
        self, data: TextData, mapping: LabelMapping, head: list[str] | None
    ) -> None:
        # A typo or a spreadsheet's total row must not become a class, or cost the model its head.
        rows = data.train + data.evaluation
        sizes = Counter(mapping.indices[row.label] for row in rows if row.label is not None)
        for row in rows:
            if row.label is not None and sizes[mapping.indices[row.label]] == 1:
                raise UserError(
                    f"{row.place} has the label {row.label!r}, which no other row has. "
                    "Correct or remove it, or merge it into another with data.label_map."
                )
        if head is not None:
            self._reporter.warn(
                f"The data's labels do not fit the model's ({', '.join(head[:MAX_LABELS_SHOWN])}), "
                "so it needs a new head. To keep its own, map the labels with data.label_map."
            )
        trained = {mapping.indices[row.label] for row in data.train if row.label is not None}
        if len(trained) < 2:
            raise UserError(
                f"The model needs a new head, but the training rows have {len(trained)} "
                "class(es). Give labelled training rows of at least two, or set data.label_map."
            )
        for row in data.evaluation:
            if row.label is not None and mapping.indices[row.label] not in trained:
                raise UserError(
                    f"{row.place} has the label {row.label!r}, which no training row has. "
                    "Correct it, or merge it into another with data.label_map."
                )

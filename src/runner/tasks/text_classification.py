"""One class for a sentence or a pair of sentences."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.core import digests
from runner.core.errors import UserError
from runner.data.columns import UnclearColumnsError
from runner.data.sampling import sample
from runner.data.spans import draw_spans
from runner.data.text import Row, TextData, read_text_data
from runner.data.tokens import TokenizedRows
from runner.models import heads
from runner.models.checkpoint import Checkpoint
from runner.plugins import UNLABELLED, Example, Inputs
from runner.tasks.classification import Classification


class TextClassification(Classification):
    export_task = "text-classification"
    auto_class = "AutoModelForSequenceClassification"

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        if checkpoint.state_dict:
            return False
        from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

        is_text_encoder = checkpoint.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
        has_no_head = not checkpoint.config.get("architectures") or any(
            map(checkpoint.has_architecture, ("Model", "ForMaskedLM", "ForPreTraining"))
        )
        is_classifier = checkpoint.has_architecture("ForSequenceClassification")
        return (
            is_classifier or (is_text_encoder and has_no_head)
        ) and not checkpoint.takes_waveforms

    def _read(self) -> TextData:
        config = self._config
        try:
            data = read_text_data(config.data, config.seed, self._reporter, self._head or ())
        except UnclearColumnsError as error:
            if self._head is None and heads.is_embedder(self._checkpoint):
                raise heads.refuse_embedder(self._checkpoint, str(error)) from error
            raise
        self._reporter.environment(texts_per_row=len(data.evaluation[0].texts))
        self._train_rows = sample(data.train, config.data.max_train, config.seed)
        self._eval_rows = sample(data.evaluation, config.data.max_eval, config.seed)
        self._train_texts = [row.texts for row in self._train_rows]
        self._held_out = {row.identity for row in data.evaluation}
        return data

    def _prepare(self) -> None:
        from runner.models import tokenizers

        # Padding must not come where the head reads: XLNet's at the last token, others' first.
        side = "left" if self._checkpoint.model_type == "xlnet" else "right"
        self._tokenizer = tokenizers.load_fitting_tokenizer(self._checkpoint, padding_side=side)
        if self._tokenizer.pad_token is None:
            raise UserError(
                f"The tokenizer of {self._checkpoint.name} has no token to pad with. Set its "
                "pad_token, and save it again."
            )
        self._token_limit = tokenizers.token_limit(self._model_config, self._tokenizer)
        for key, length in self._config.lengths.items():
            if length > self._token_limit:
                raise UserError(f"{key} is {length}, but the model takes {self._token_limit}.")
        # Saved with the tokenizer, so that a deployment cuts rows where they were cut here.
        self._tokenizer.model_max_length = self._config.data.max_length or self._token_limit
        self.train_examples = self._examples(self._train_rows, "training")
        self.eval_examples = self._examples(self._eval_rows, "evaluation")

    def _config_changes(self) -> dict[str, Any]:
        if getattr(self._model_config, "pad_token_id", None) is None:
            return {"pad_token_id": self._tokenizer.pad_token_id}
        return {}

    def save_preprocessor(self, folder: Path) -> None:
        from runner.models.tokenizers import save_tokenizer

        save_tokenizer(self._tokenizer, folder, truncates=True)

    def collate(self, examples: Sequence[Example]) -> Inputs:
        features = [example.features for example in examples]
        return dict(self._tokenizer.pad(features, return_tensors="np"))

    def hidden_lengths(self, examples: Sequence[Example]) -> list[int]:
        return [example.length for example in examples]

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
        return list(TokenizedRows(self._tokenizer, spans, [UNLABELLED] * len(spans)))

    def transfer_digest(self) -> str:
        return digests.of_values(self._train_texts, sorted(self._held_out))

    def _examples(self, rows: Sequence[Row], use: str) -> TokenizedRows:
        texts, labels = [row.texts for row in rows], list(map(self._class_of, rows))
        examples, limit = (
            TokenizedRows(self._tokenizer, texts, labels),
            self._tokenizer.model_max_length,
        )
        if rows:
            self._reporter.note(
                f"{examples.cut} of {len(rows)} {use} rows are cut to {limit} tokens."
            )
        return examples

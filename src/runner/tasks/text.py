"""What the tasks share whose rows are a text or a pair of texts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from runner.core import digests
from runner.core.errors import OtherTaskError, UserError
from runner.data.columns import UnclearColumnsError
from runner.data.sampling import sample
from runner.data.spans import draw_spans
from runner.data.text import Row, RowReader, TextData, read_text_data
from runner.data.tokens import TokenizedRows
from runner.models import heads
from runner.plugins import UNLABELLED, Checkpoint, Example, Inputs
from runner.tasks.supervised import SINGLE_LABEL, Supervised, declared_problem_type

REQUIREMENTS = ("jinja2", "protobuf", "sacremoses", "sentencepiece", "tokenizers")  # for serving


class TextTask(Supervised):
    export_task = "text-classification"
    auto_class = "AutoModelForSequenceClassification"
    reader: ClassVar[type[RowReader]] = RowReader

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        kind = declared_problem_type(checkpoint) or SINGLE_LABEL
        return kind == cls.problem_type and cls.takes_checkpoint(checkpoint)

    @classmethod
    def takes_checkpoint(cls, checkpoint: Checkpoint) -> bool:
        if checkpoint.state_dict or checkpoint.takes_waveforms:
            return False
        from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

        is_text_encoder = checkpoint.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
        has_no_head = not checkpoint.config.get("architectures") or any(
            map(checkpoint.has_architecture, ("Model", "ForMaskedLM", "ForPreTraining"))
        )
        is_classifier = checkpoint.has_architecture("ForSequenceClassification")
        return is_classifier or (is_text_encoder and has_no_head)

    def _read(self) -> TextData:
        config = self._config
        reader = self.reader(config.data, self._reporter, self._head or ())
        try:
            data = read_text_data(reader, config.seed)
        except (UnclearColumnsError, OtherTaskError) as error:
            # An embedder's own data may have scores, but it has no lists of labels.
            has_lists = getattr(error, "task", None) == "multi_label_classification"
            if self._head is None and heads.is_embedder(self._checkpoint) and not has_lists:
                raise heads.refuse_embedder(self._checkpoint, str(error)) from error
            raise
        self._reporter.environment(texts_per_row=len(data.evaluation[0].texts))
        self._train_rows = sample(data.train, config.data.max_train, config.seed)
        self._eval_rows = sample(data.evaluation, config.data.max_eval, config.seed)
        self._train_texts = [row.texts for row in self._train_rows]
        self._held_out = {row.identity for row in data.evaluation}
        return data

    def _load_preprocessor(self, lengths: Mapping[str, int]) -> None:
        from runner.models import pretrained, tokenizers

        self._model_config = pretrained.load_config(self._checkpoint)

        # Padding must not come where the head reads: XLNet's at the last token, others' first.
        side = "left" if self._checkpoint.model_type == "xlnet" else "right"
        self._tokenizer = tokenizers.load_fitting_tokenizer(self._checkpoint, padding_side=side)
        if self._tokenizer.pad_token is None:
            raise UserError(
                f"The tokenizer of {self._checkpoint.name} has no token to pad with. Set its "
                "pad_token, and save it again."
            )
        self._token_limit = tokenizers.token_limit(self._model_config, self._tokenizer)
        for key, length in lengths.items():
            if length > self._token_limit:
                raise UserError(f"{key} is {length}, but the model takes {self._token_limit}.")
        # Saved with the tokenizer, so that a deployment truncates rows to the same length.
        self._tokenizer.model_max_length = lengths.get("data.max_length", self._token_limit)

    def _make_examples(self) -> None:
        self.train_examples = self._examples(self._train_rows, "training")
        self.eval_examples = self._examples(self._eval_rows, "evaluation")

    def _config_changes(self) -> dict[str, Any]:
        if getattr(self._model_config, "pad_token_id", None) is None:
            return super()._config_changes() | {"pad_token_id": self._tokenizer.pad_token_id}
        return super()._config_changes()

    def _request_inputs(self, row: Sequence[Any]) -> Inputs:
        return self.collate(TokenizedRows(self._tokenizer, [request_texts(row, 2)], [UNLABELLED]))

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
            ids = np.where(is_word, generator.choice(words, len(ids)), ids)
            examples.append(Example(features | {"input_ids": ids.tolist()}, len(ids)))
        return self.collate(examples)

    def transfer_examples(self, per_row: int) -> list[Example]:
        spans = draw_spans(self._train_texts, per_row, self._held_out, self._config.seed)
        return list(TokenizedRows(self._tokenizer, spans, [UNLABELLED] * len(spans)))

    def transfer_digest(self) -> str:
        return digests.of_values(self._train_texts, sorted(self._held_out))

    def _examples(self, rows: Sequence[Row], use: str) -> TokenizedRows:
        texts, limit = [row.texts for row in rows], self._tokenizer.model_max_length
        examples = TokenizedRows(self._tokenizer, texts, list(map(self._label_of, rows)))
        if count := len(rows):
            self._reporter.note(f"{examples.cut} of {count} {use} rows are cut to {limit} tokens.")
        return examples


def request_texts(row: Sequence[Any], most: int) -> tuple[str, ...]:
    if not 1 <= len(row) <= most or not all(isinstance(cell, str) for cell in row):
        wanted = "one text or two" if most > 1 else "one text"
        raise UserError(f'Each row should be {wanted}: {{"inputs": ["..."]}}.')
    return tuple(map(str, row))

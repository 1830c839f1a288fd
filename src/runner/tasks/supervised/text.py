"""What the tasks share whose rows are a text or a pair of texts."""

from collections.abc import Sequence, Set
from typing import Any, ClassVar, Self

import numpy as np

from runner.checkpoints import students
from runner.core import digests
from runner.core.errors import OtherTaskError
from runner.data.batching import infer_rows
from runner.data.retrieval.folder import is_search_folder
from runner.data.sampling import sample
from runner.data.spans import draw_spans
from runner.data.text import Row, RowReader, TextData, identity, read_text_data, row_key
from runner.data.tokens import TokenizedRows
from runner.data.unlabelled import read_unlabelled
from runner.plugins import Checkpoint, Engine, Example, Inputs
from runner.tasks.supervised.task import SINGLE_LABEL, Supervised, declared_problem_type
from runner.tasks.tokenized import Tokenized, request_texts, rows_to_check


class TextTask(Tokenized, Supervised):
    export_task = "text-classification"
    auto_class = "AutoModelForSequenceClassification"
    takes_unlabelled_file = True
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

    @classmethod
    def default_student(cls, baseline: Checkpoint) -> str | None:
        return students.for_text(baseline)

    def _read(self) -> TextData:
        config = self._config
        if is_search_folder(config.data):
            raise OtherTaskError(
                "reranking" if self._head else "text_embedding",
                f"{config.data.path} has a corpus to search.",
            )
        reader = self.reader(config.data, self._reporter, self._head or ())
        data = read_text_data(reader, config.seed)
        self.texts_per_row = len(data.evaluation[0].texts)
        self._train_rows = sample(data.train, config.data.max_train, config.seed)
        self._eval_rows = sample(data.evaluation, config.data.max_eval, config.seed)
        self._train_texts = [row.texts for row in self._train_rows]
        self._held_out = {row.identity for row in data.evaluation}
        known = self._held_out | {row.identity for row in data.train}
        self._unlabelled = read_unlabelled(config, self.texts_per_row, known, self._reporter)
        return data

    def _make_examples(self) -> None:
        self.train_examples = self._examples(self._train_rows, "training")
        self.eval_examples = self._examples(self._eval_rows, "evaluation")

    def _config_changes(self) -> dict[str, Any]:
        return super()._config_changes() | self._padding_config()

    def _request_inputs(self, row: Sequence[Any]) -> Inputs:
        return self.collate(self._tokenize([request_texts(row, 2)]))

    def _request_logits(
        self, engine: Engine, rows: Sequence[Sequence[Any]], batch_size: int
    ) -> np.ndarray:
        return infer_rows(self, engine, list(self._tokenize(rows)), batch_size)

    def _describe_row(self, number: int) -> dict[str, Any]:
        row = self._eval_rows[number]
        return {"row": str(row.place)} | dict(zip(("text", "text_pair"), row.texts, strict=False))

    def transfer_examples(self, per_row: int) -> list[Example]:
        spans = draw_spans(self._train_texts, per_row, self._held_out, self._config.seed)
        return list(TokenizedRows(self._tokenizer, [*spans, *self._unlabelled]))

    def transfer_digest(self) -> str:
        return digests.of_values(self._train_texts, sorted(self._held_out), self._unlabelled)

    def leave_out_rows_of(self, other: Self) -> None:
        """Goes by the texts, so that `for_checkpoint` then gives the same rows."""
        trained_on = [*other._train_texts, *other._unlabelled]
        seen = other._held_out | set(map(identity, trained_on))
        self._eval_rows = [row for row in self._eval_rows if row.identity not in seen]
        self.eval_examples = self._examples(self._eval_rows, "evaluation")

    def training_keys(self) -> set[int]:
        return {row_key(identity(texts)) for texts in [*self._train_texts, *self._unlabelled]}

    def leave_out(self, keys: Set[int]) -> bool:
        rows = [row for row in self._eval_rows if row_key(row.identity) not in keys]
        if 0 < len(rows) < len(self._eval_rows):
            self._eval_rows, self.eval_examples = rows, self._examples(rows, "evaluation")
        return bool(rows)

    def check_source(self) -> None:
        chosen = rows_to_check([len("".join(row.texts)) for row in self._eval_rows])
        rows = [self._eval_rows[number].texts for number in chosen]
        self._check_in_transformers(self.auto_class, rows, [self.eval_examples[n] for n in chosen])

    def _examples(self, rows: Sequence[Row], use: str) -> TokenizedRows:
        texts, limit = [row.texts for row in rows], self._tokenizer.model_max_length
        examples = TokenizedRows(self._tokenizer, texts, list(map(self._label_of, rows)))
        if count := len(rows):
            self._reporter.note(f"{examples.cut} of {count} {use} rows are cut to {limit} tokens.")
        return examples

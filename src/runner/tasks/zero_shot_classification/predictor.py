"""Gives a text the class whose hypothesis it entails most, as transformers' pipeline does."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from runner.checkpoints.heads import entailment_output
from runner.core import digests
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.batching import chunks
from runner.plugins import Checkpoint, Engine, Example, Inputs, Outputs, Tensor
from runner.runtime import ports
from runner.runtime.predictor import PredictorOptions
from runner.runtime.rows import TEXT_COLUMNS, texts_of
from runner.tasks.supervised.predictor import ClassPredictor
from runner.tasks.text_classification.predictor import TextClassifier
from runner.tasks.zero_shot_classification.hypotheses import Hypotheses

Pair = tuple[str, str]  # a text and a hypothesis

CALL_TOKENS = 2048  # in one call. More gain no speed, and take memory
PAIRS_AT_ONCE = 2048  # that are tokenized, and sorted into calls
FEWEST_TEXT_TOKENS = 4  # for which the longest hypothesis must leave room


class ZeroShotClassifier(ClassPredictor):
    """A row is a text. The network runs once for each class, and its logits are for entailment."""

    export_task = TextClassifier.export_task
    serving = TextClassifier.serving
    batch_size = 64  # pairs

    def __init__(
        self,
        checkpoint: Checkpoint,
        options: PredictorOptions,
        hypotheses: Hypotheses | None = None,
    ) -> None:
        """A saved model has its hypotheses in its folder."""
        super().__init__(checkpoint, options)
        self.nli = TextClassifier(checkpoint, options)
        self.hypotheses = hypotheses or _saved_hypotheses(checkpoint)
        self._sentences = self.hypotheses.sentences
        self._digest = digests.of_values(self._sentences)[:16]
        self._entailment = require_entailment(checkpoint)
        # The special tokens count too, so the text here has one token of its own.
        lengths = self.nli.tokenizer(["a"] * len(self._sentences), self._sentences, verbose=False)
        self._reserved_tokens = max(map(len, lengths["input_ids"])) - 1
        if self._reserved_tokens + FEWEST_TEXT_TOKENS > self.nli.max_length:
            raise UserError(
                f"A hypothesis takes {self._reserved_tokens} of the {self.nli.max_length} tokens "
                "of a row. Shorten the classes' descriptions, or raise data.max_length."
            )

    @cached_property
    def labels(self) -> list[str]:
        return self.hypotheses.names

    def read_row(self, row: Any) -> Any:
        own = self.origin.settings.get("data.text_column") if self.origin else None
        return texts_of(row, (1,), [(own, *TEXT_COLUMNS[0]) if own else TEXT_COLUMNS[0]])

    def encode(self, rows: Sequence[Any]) -> list[Example]:
        """A row's length is that of all its pairs, which are tokenized only when they are run."""
        examples, room = [], self.nli.max_length - self._reserved_tokens
        for texts in chunks([text for (text,) in rows], PAIRS_AT_ONCE):
            encoded = self.nli.tokenizer(texts, add_special_tokens=False, verbose=False)
            for text, ids in zip(texts, encoded["input_ids"], strict=True):
                self.truncated_rows += len(ids) > room
                tokens = len(self._sentences) * (min(len(ids), room) + self._reserved_tokens)
                examples.append(Example({"text": text, "hypotheses": self._digest}, tokens))
        return examples

    def collate(self, examples: Sequence[Example]) -> Inputs:
        return self.nli.collate(self._tokenized(self._pairs(examples)))

    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        """Returns this many pairs, which is enough to check an export."""
        return self.nli.synthetic_inputs(batch_size, length, padded=padded)

    def read_outputs(self, outputs: Mapping[str, Tensor], inputs: Mapping[str, Tensor]) -> Tensor:
        return ports.stacked(outputs)[:, self._entailment].reshape(-1, len(self._sentences))

    def comparable(self, outputs: Outputs, inputs: Inputs) -> np.ndarray:
        return self.nli.comparable(outputs, inputs)

    def logits(
        self,
        engine: Engine,
        examples: Sequence[Example],
        batch_size: int,
        progress: tuple[Reporter, str] | None = None,
    ) -> np.ndarray:
        pairs_done, classes = 0, len(self._sentences)

        def run(pairs: Sequence[Example]) -> Outputs:
            nonlocal pairs_done
            if progress:
                progress[0].progress(progress[1], pairs_done, len(examples) * classes)
            pairs_done += len(pairs)
            return engine.infer(engine.adapt(self.nli.collate(pairs)))

        parts = chunks(examples, max(PAIRS_AT_ONCE // classes, 1))
        logits = np.concatenate(
            [self.entailment(self._pairs(one), run, batch_size) for one in parts]
        )
        ports.require_finite(logits)
        return logits.reshape(-1, classes)

    def entailment(
        self, pairs: Sequence[Pair], run: Callable[[Sequence[Example]], Outputs], batch_size: int
    ) -> np.ndarray:
        """Returns each pair's logit. `run` gives the network's outputs for some encoded pairs."""
        encoded, logits = self._tokenized(pairs), np.zeros(len(pairs), np.float32)
        for places in self._calls(encoded, batch_size):
            outputs = run([encoded[place] for place in places])
            logits[places] = ports.stacked(outputs)[:, self._entailment]
        return logits

    def _calls(self, pairs: Sequence[Example], batch_size: int) -> Iterator[list[int]]:
        """BART's head needs as many separators in each pair of a call, and a text may spell one."""
        separator = self.checkpoint.config.get("eos_token_id")
        counts = [pair.features["input_ids"].count(separator) for pair in pairs]
        call: list[int] = []
        for place in sorted(range(len(pairs)), key=lambda one: (counts[one], pairs[one].length)):
            is_full = len(call) == batch_size or len(call) * pairs[place].length >= CALL_TOKENS
            if call and (is_full or counts[place] != counts[call[0]]):
                yield call
                call = []
            call.append(place)
        yield call

    def _pairs(self, examples: Sequence[Example]) -> list[Pair]:
        texts = (example.features["text"] for example in examples)
        return [(text, sentence) for text in texts for sentence in self._sentences]

    def _tokenized(self, pairs: Sequence[Pair]) -> list[Example]:
        texts, sentences = map(list, zip(*pairs, strict=True))
        encoded = self.nli.tokenizer(texts, sentences, truncation="only_first")
        examples = []
        for place, ids in enumerate(encoded["input_ids"]):
            examples.append(Example({name: encoded[name][place] for name in encoded}, len(ids)))
        return examples

    def save(self, folder: Path) -> None:
        self.nli.save(folder)
        self.hypotheses.model_copy(update={"folder": folder}).save()


def require_entailment(checkpoint: Checkpoint) -> int:
    if (output := entailment_output(checkpoint)) is None:
        names = ", ".join(map(str, (checkpoint.config.get("id2label") or {}).values()))
        raise UserError(
            f"{checkpoint.name} has no output named entailment: its outputs are "
            f"{names[:200] or 'unnamed'}. Give an NLI model, such as facebook/bart-large-mnli, or "
            "name that output under id2label in its config.json."
        )
    return output


def _saved_hypotheses(checkpoint: Checkpoint) -> Hypotheses:
    if not (checkpoint.folder / Hypotheses.file_name).exists():
        raise UserError(
            f"{checkpoint.name} has no {Hypotheses.file_name}, so it has no classes. Make it with "
            "a job that has data.classes."
        )
    return Hypotheses.load(checkpoint.folder)

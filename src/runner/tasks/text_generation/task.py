"""Causal language models: perplexity on windows of a text, and answers to prompts."""

import copy
import itertools
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from runner.config import Config, DataConfig
from runner.core.errors import UserError
from runner.core.events import USELESS_BASELINE, USELESS_MODEL, Reporter
from runner.data.batching import chunks
from runner.data.requests import Requests, open_texts, text_columns
from runner.data.retrieval.columns import named
from runner.plugins import Checkpoint, Example, GenerativeTask, Inputs, Serving
from runner.records.result import Metrics
from runner.tasks.text_generation import perplexity
from runner.tasks.text_generation.decoding import generate
from runner.tasks.text_generation.reader import Document, read_corpus
from runner.tasks.tokenized import REQUIREMENTS, request_texts

USUAL_WINDOW, USUAL_WINDOWS = 512, 32
# More than any usual tokenizer needs, so that a passage of a text file fills a calibration row.
CHARACTERS_PER_TOKEN = 8
TOKENS_NEAR_A_CUT = 1000
UNKNOWN_WORD = re.compile(r" ?<unk>")
FEW_TOKENS = 200
PROMPT_NAMES = ("prompt", "question", "instruction")
RUINED = 2  # times the baseline's perplexity


class TextGeneration(GenerativeTask):
    export_task = "text-generation-with-past"
    probe_lengths = (7, 16, 89)
    calibration_samples = 128
    eval_batch_size = throughput_batch_size = texts_per_row = 1
    quality_metrics = (perplexity.PERPLEXITY,)
    serving = Serving("string", {"answer": "text"}, REQUIREMENTS)

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        return any(map(checkpoint.has_architecture, ("ForCausalLM", "LMHeadModel")))

    def _load_tokenizer(self, checkpoint: Checkpoint, answering: Mapping[str, Any]) -> None:
        """`answering` has the settings `chat_template` and `new_tokens`."""
        from runner.checkpoints import tokenizers
        from runner.tasks.text_generation import language_model

        self._checkpoint, self._answering = checkpoint, answering
        self._model_config = language_model.load_config(checkpoint)
        self._tokenizer = tokenizers.load_fitting_tokenizer(checkpoint, padding_side="left")
        self._generation = language_model.generation_config(checkpoint, self._model_config)
        self.stop_tokens = language_model.stop_tokens(self._generation, self._tokenizer)
        self.token_limit = language_model.token_limit(self._model_config)

    def __init__(self, config: Config, checkpoint: Checkpoint, reporter: Reporter) -> None:
        self._config, self._reporter = config, reporter
        self.labels, self.needs_new_head = [], False
        self._load_tokenizer(checkpoint, config.similarity.model_dump())
        if config.data.max_length:
            raise UserError(
                "data.max_length is for classifiers. Set data.window for the evaluation text, or "
                "calibration.max_tokens."
            )
        for key, length in (config.lengths | {"data.window": config.data.window or 0}).items():
            if length > self.token_limit:
                raise UserError(f"{key} is {length}, but the model takes {self.token_limit}.")
        passage_length = CHARACTERS_PER_TOKEN * config.calibration.max_tokens
        self._corpus = read_corpus(config.data, passage_length, config.seed, reporter)
        documents = self._corpus.train + self._corpus.evaluation
        if not self._tokenizer.chat_template and any(map(_is_chat, documents)):
            reporter.warn(
                "The tokenizer has no chat template, so chats become 'role: text' lines.",
                "no_chat_template",
            )
        self._rows_wanted = config.data.max_train
        self.eval_examples = self._windows()

    def for_checkpoint(self, checkpoint: Checkpoint) -> Self:
        other = copy.copy(self)
        other._load_tokenizer(checkpoint, self._answering)
        if other._tokenizer.get_vocab() != self._tokenizer.get_vocab():
            raise UserError(
                f"{checkpoint.name} has another tokenizer than {self._checkpoint.name}, so their "
                "perplexities do not compare. Evaluate them apart."
            )
        return other

    def expect_training_rows(self, count: int) -> None:
        self._rows_wanted = min(count, self._rows_wanted or count)

    @cached_property
    def train_examples(self) -> Sequence[Example]:  # type: ignore[override]
        settings, documents = self._config.calibration, self._corpus.train
        longest = min(settings.max_tokens, self.token_limit)
        shortest = min(settings.min_tokens, longest)
        shuffled = random.Random(self._config.seed).sample(documents, len(documents))
        rows = (self._calibration_tokens(document)[:longest] for document in shuffled)
        long_enough = (Example(row, len(row)) for row in rows if len(row) >= shortest)
        examples = list(itertools.islice(long_enough, self._rows_wanted))
        if documents and self._rows_wanted and not examples:
            raise UserError(
                f"No training row of {self._corpus.name} has {shortest} tokens. Give longer rows, "
                "or lower calibration.min_tokens."
            )
        if examples:
            self._reporter.note(
                f"Calibrating on {len(examples)} rows of {shortest} to {longest} tokens."
            )
        return examples

    def load_network(self) -> Any:
        from runner.checkpoints.pretrained import load_weights

        return load_weights(self._checkpoint, "AutoModelForCausalLM", self._model_config)

    def save_preprocessor(self, folder: Path) -> None:
        from runner.checkpoints.tokenizers import save_tokenizer

        save_tokenizer(self._tokenizer, folder, truncates=False)
        # save_pretrained would refuse settings that many published checkpoints have.
        self._generation.to_json_file(folder / "generation_config.json")

    def collate(self, examples: Sequence[Example]) -> Inputs:
        width = max(example.length for example in examples)
        # Any token will do for padding, since the mask hides it.
        ids, mask = np.zeros((2, len(examples), width), np.int64)
        for row, example in enumerate(examples):
            ids[row, width - example.length :] = example.features
            mask[row, width - example.length :] = 1
        positions = np.maximum(mask.cumsum(1) - 1, 0)
        return {"input_ids": ids, "attention_mask": mask, "position_ids": positions}

    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        length = min(length, self.token_limit)
        generator = np.random.default_rng([batch_size, length])
        sizes = [max(length // (row + 1), 4) if padded else length for row in range(batch_size)]
        rows = (generator.integers(self._tokenizer.vocab_size, size=size) for size in sizes)
        return self.collate([Example(row.tolist(), len(row)) for row in rows])

    def parameter_count(self) -> int:
        from runner.tasks.text_generation.language_model import parameter_count

        return parameter_count(self._checkpoint, self._model_config)

    def reduce_baseline(self, inputs: Inputs, logits: np.ndarray) -> np.ndarray:
        return perplexity.reduce_baseline(inputs, logits)

    def score_stream(self, batches: Iterable[tuple[Inputs, np.ndarray, np.ndarray]]) -> Metrics:
        metrics = perplexity.compare(batches)
        if metrics["eval_tokens"] < FEW_TOKENS:
            self._reporter.warn(
                f"Only {metrics['eval_tokens']} tokens were scored, too few to trust perplexity or "
                "the KL divergence. Give more evaluation text.",
                "few_rows",
            )
        if metrics["baseline_perplexity"] > len(self._tokenizer) / 2:
            self._reporter.warn(
                "The baseline predicts this text about as well as chance. Check that the "
                "checkpoint is trained, and that the tokenizer is its own.",
                USELESS_BASELINE,
            )
        if (rise := metrics["perplexity"] / metrics["baseline_perplexity"]) > RUINED:
            self._reporter.warn(
                f"The compressed model's perplexity is {rise:.3g} times the baseline's. Do not "
                "ship it.",
                USELESS_MODEL,
            )
        return metrics

    def prompt(self, text: str) -> Example:
        if self._answering["chat_template"] and self._tokenizer.chat_template:
            chat = Document([{"role": "user", "content": text}], "a prompt")
            tokens = self._encode(self._text(chat, add_generation_prompt=True), special=False)
        else:
            tokens = self._encode(text, special=True)
        return Example(tokens, len(tokens))

    def answer(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    @classmethod
    def for_serving(cls, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Self:
        task = cls.__new__(cls)
        task._load_tokenizer(checkpoint, settings)
        return task

    def serve(self, engine: Any, row: Sequence[Any]) -> dict[str, Any]:
        prompt = self.prompt(*request_texts(row, 1))
        if not 0 < prompt.length < self.token_limit:
            raise UserError(f"The prompt has {prompt.length} tokens, which the model cannot take.")
        count = min(self.token_limit - prompt.length, self._answering["new_tokens"])
        (tokens,) = generate(engine, self.collate([prompt]), count, self.stop_tokens)
        return {"answer": self.answer(tokens).strip()}

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        table = open_texts(path, data, PROMPT_NAMES)
        column = None if data.text_column else named(table, PROMPT_NAMES)
        return Requests.of_columns(table, [column] if column else text_columns(table, data, 1))

    def _windows(self) -> list[Example]:
        data, documents = self._config.data, self._corpus.evaluation
        window = data.window or min(USUAL_WINDOW, self.token_limit)
        text = ("" if documents[0].is_passage else "\n\n").join(map(self._text, documents))
        wanted = data.max_eval or USUAL_WINDOWS
        # The start of a huge text gives the same tokens as all of it would, but near the cut.
        enough = wanted * window + TOKENS_NEAR_A_CUT
        tokens = self._encode(text[: enough * CHARACTERS_PER_TOKEN], special=False)
        if len(tokens) < enough:
            tokens = self._encode(text, special=False)
        # A model that always saw BOS first predicts far worse without it.
        start = self._first_tokens()
        if tokens[: len(start)] == start:  # a chat template has written it
            tokens = tokens[len(start) :]
        windows = [start + row for row in chunks(tokens, window - len(start))]
        windows = [row for row in windows if len(row) > 1]
        if not windows:
            raise UserError(f"The evaluation text of {self._corpus.name} is too short. Add more.")
        scored = windows[:wanted]
        more = " To score more of the text, raise data.max_eval." if windows[wanted:] else ""
        predicted = sum(len(row) - 1 for row in scored)  # all but each window's first token
        self._reporter.note(
            f"Perplexity is scored on {predicted:,} tokens of the evaluation text, "
            f"cut into windows of up to {window}.{more}"
        )
        return [Example(row, len(row)) for row in scored]

    def _first_tokens(self) -> list[int]:
        """Returns BOS if the tokenizer puts it before a text."""
        first, plain = (self._encode("a", special=special)[:1] for special in (True, False))
        return first if first != plain else []

    def _calibration_tokens(self, document: Document) -> list[int]:
        text = UNKNOWN_WORD.sub("", self._text(document))
        if _is_chat(document) and self._tokenizer.chat_template:
            return self._encode(text, special=False)
        return self._encode(text.strip(), special=True)

    def _text(self, document: Document, **options: Any) -> str:
        from jinja2 import TemplateError

        if isinstance(content := document.content, str):
            return content
        if not self._tokenizer.chat_template:
            return "\n".join(f"{message['role']}: {message['content']}" for message in content)
        try:
            return str(self._tokenizer.apply_chat_template(content, tokenize=False, **options))
        except TemplateError as error:
            raise UserError(
                f"The model's chat template refuses {document.place}: {error}. Correct it."
            ) from None

    def _encode(self, text: str, *, special: bool) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=special, verbose=False)["input_ids"])


def _is_chat(document: Document) -> bool:
    return not isinstance(document.content, str)

"""Answers a prompt by greedy decoding."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from runner.checkpoints import tokenizers
from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.requests import Requests, open_texts, text_columns
from runner.data.retrieval.columns import named
from runner.plugins import Checkpoint, Decoder, Engine, Example, Inputs, Outputs
from runner.runtime import ports
from runner.runtime.predictor import Answer, Predictor, PredictorOptions, Serving
from runner.runtime.rows import texts_of
from runner.runtime.text_predictor import REQUIREMENTS
from runner.tasks.text_generation.decoding import generate
from runner.tasks.text_generation.reader import Document

PROMPT_NAMES = ("prompt", "question", "instruction")
LAST_POSITIONS = 4  # no probe has a shorter row, so these are never padding


class Generator(Predictor):
    """Its batches have `input_ids`, `attention_mask` and `position_ids`, padded on the left."""

    export_task = "text-generation-with-past"
    generates = True
    probe_lengths = (7, 16, 89)
    batch_size = throughput_batch_size = 1
    rows_at_once = 1
    serving = Serving("string", {"answer": "text"}, REQUIREMENTS, renamed={"answer": "prediction"})

    def __init__(self, checkpoint: Checkpoint, options: PredictorOptions) -> None:
        from runner.tasks.text_generation import language_model

        super().__init__(checkpoint, options)
        self.model_config = language_model.load_config(checkpoint)
        self.tokenizer = tokenizers.load_fitting_tokenizer(checkpoint, padding_side="left")
        self._generation = language_model.generation_config(checkpoint, self.model_config)
        self.stop_tokens = language_model.stop_tokens(self._generation, self.tokenizer)
        self.token_limit = language_model.token_limit(self.model_config)  # with the answer

    def read_row(self, row: Any) -> str:
        return texts_of(row, (1,), [(*PROMPT_NAMES, "text")])[0]

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        table = open_texts(path, data, PROMPT_NAMES)
        column = None if data.text_column else named(table, PROMPT_NAMES)
        return Requests.of_columns(table, [column] if column else text_columns(table, data, 1))

    def encode(self, rows: Sequence[str]) -> list[Example]:
        return list(map(self.prompt, rows))

    def prompt(self, text: str) -> Example:
        if self.options.chat_template and self.tokenizer.chat_template:
            chat = Document([{"role": "user", "content": text}], "a prompt")
            tokens = self.tokens_of(self.render(chat, add_generation_prompt=True), special=False)
        else:
            tokens = self.tokens_of(text, special=True)
        return Example(tokens, len(tokens))

    def tokens_of(self, text: str, *, special: bool) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=special, verbose=False)["input_ids"])

    def text_of(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def render(self, document: Document, **options: Any) -> str:
        """Returns a document's text, or a chat as the model's template writes it."""
        from jinja2 import TemplateError

        if isinstance(content := document.content, str):
            return content
        if not self.tokenizer.chat_template:
            return "\n".join(f"{message['role']}: {message['content']}" for message in content)
        try:
            return str(self.tokenizer.apply_chat_template(content, tokenize=False, **options))
        except TemplateError as error:
            raise UserError(
                f"The model's chat template refuses {document.place}: {error}. Correct it."
            ) from None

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
        rows = (generator.integers(self.tokenizer.vocab_size, size=size) for size in sizes)
        return self.collate([Example(row.tolist(), len(row)) for row in rows])

    def comparable(self, outputs: Outputs, inputs: Inputs) -> np.ndarray:
        """The last positions depend on all the others."""
        return np.array(ports.stacked(outputs)[:, -LAST_POSITIONS:])

    def answer(self, engine: Engine, rows: Sequence[str], batch_size: int) -> Iterator[Answer]:
        for prompt in self.encode(rows):
            if not 0 < prompt.length < self.token_limit:
                raise UserError(
                    f"The prompt has {prompt.length} tokens, which the model cannot take."
                )
            count = min(self.token_limit - prompt.length, self.options.new_tokens)
            (tokens,) = generate(
                cast(Decoder, engine), self.collate([prompt]), count, self.stop_tokens
            )
            yield {"prediction": self.text_of(tokens).strip()}

    def save(self, folder: Path) -> None:
        tokenizers.save_tokenizer(self.tokenizer, folder, truncates=False)
        # save_pretrained would refuse settings that many published checkpoints have.
        self._generation.to_json_file(folder / "generation_config.json")

"""Cuts a text into the windows that perplexity is scored on, and the rows that calibrate."""

import itertools
import random
import re
from collections.abc import Sequence, Set
from functools import cached_property
from typing import Any, ClassVar

from runner.config import Config
from runner.core.errors import UserError
from runner.core.events import USELESS_BASELINE, USELESS_MODEL, Reporter
from runner.data.batching import chunks
from runner.data.text import identity, row_key
from runner.plugins import (
    UNLABELLED,
    Checkpoint,
    Example,
    Recipes,
    Scoring,
    Task,
)
from runner.records.result import Metrics
from runner.runtime.predictor import PredictorOptions
from runner.tasks.text_generation import perplexity
from runner.tasks.text_generation.model import LanguageModel
from runner.tasks.text_generation.predictor import Generator
from runner.tasks.text_generation.reader import Document, read_corpus
from runner.tasks.text_generation.wording import GenerationWording

USUAL_WINDOW, USUAL_WINDOWS = 512, 32
# More than any usual tokenizer needs, so that a passage of a text file fills a calibration row.
CHARACTERS_PER_TOKEN = 8
TOKENS_NEAR_A_CUT = 1000
UNKNOWN_WORD = re.compile(r" ?<unk>")
FEW_TOKENS = 200
RUINED = 2  # times the baseline's perplexity


class TextGeneration(Task):
    predictor_class = Generator
    quality_metrics = (perplexity.PERPLEXITY,)
    extra_keys = ("gate.min_similarity", "evaluation.tasks")
    recipes = Recipes(
        search=("int8_weights", "int4_weights", "int4_awq", "int4_mixed", "int4_distilled"),
        calibration_samples=128,
    )
    scoring = Scoring(default_gate="gate.min_similarity=0.85", fewest_gate_rows=1)
    wording = GenerationWording()
    stage_overrides: ClassVar = {
        "export": "export_generation",
        "evaluate": "evaluate_generation",
        "benchmark": "time_generation",
    }

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        return any(map(checkpoint.has_architecture, ("ForCausalLM", "LMHeadModel")))

    @classmethod
    def check_config(cls, config: Config) -> None:
        super().check_config(config)
        if config.gate.min_similarity is not None and not config.similarity.enabled:
            raise UserError("gate.min_similarity needs similarity.enabled=true.")
        if config.finetune.enabled is True:
            raise UserError("Language models are not trained here. Say finetune.enabled=auto.")

    def __init__(self, config: Config, baseline: Checkpoint, reporter: Reporter) -> None:
        self._config, self._reporter = config, reporter
        self._baseline = Generator(baseline, PredictorOptions.of(config))
        if config.data.max_length:
            raise UserError(
                "data.max_length is for classifiers. Set data.window for the evaluation text, or "
                "calibration.max_tokens."
            )
        for key, length in (config.lengths | {"data.window": config.data.window or 0}).items():
            if length > self._baseline.token_limit:
                raise UserError(
                    f"{key} is {length}, but the model takes {self._baseline.token_limit}."
                )
        passage_length = CHARACTERS_PER_TOKEN * config.calibration.max_tokens
        self._corpus = read_corpus(config.data, passage_length, config.seed, reporter)
        documents = self._corpus.train + self._corpus.evaluation
        if not self._baseline.tokenizer.chat_template and any(map(_is_chat, documents)):
            reporter.warn(
                "The tokenizer has no chat template, so chats become 'role: text' lines.",
                "no_chat_template",
            )
        self._rows_wanted = config.data.max_train
        self.windows = self._cut_windows()

    def open_model(self, checkpoint: Checkpoint) -> LanguageModel:
        generator = self._baseline
        if checkpoint is not generator.checkpoint:
            generator = Generator(checkpoint, self._baseline.options)
            if generator.tokenizer.get_vocab() != self._baseline.tokenizer.get_vocab():
                raise UserError(
                    f"{checkpoint.name} has another tokenizer than "
                    f"{self._baseline.checkpoint.name}, so their perplexities do not compare. "
                    "Evaluate them apart."
                )
        return LanguageModel(self, checkpoint, generator)

    @property
    def is_labelled(self) -> bool:
        return True  # each token is the label of those before it

    def unit_labels(self) -> list[Any]:
        return [UNLABELLED] * len(self.windows)

    def row_keys(self, *, with_evaluation: bool = False) -> set[int] | None:
        """A calibration row never lines up with a window, so only windows can be told."""
        return set(map(_key, self.windows)) if with_evaluation else None

    def leave_out(self, keys: Set[int]) -> bool:
        windows = [window for window in self.windows if _key(window) not in keys]
        self.windows = windows or self.windows
        return bool(windows)

    def expect_training_rows(self, count: int) -> None:
        self._rows_wanted = min(count, self._rows_wanted or count)

    @cached_property
    def calibration_rows(self) -> Sequence[Example]:
        settings, documents = self._config.calibration, self._corpus.train
        longest = min(settings.max_tokens, self._baseline.token_limit)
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

    def warn_of_defects(self, metrics: Metrics) -> None:
        if metrics["eval_tokens"] < FEW_TOKENS:
            self._reporter.warn(
                f"Only {metrics['eval_tokens']} tokens were scored, too few to trust perplexity or "
                "the KL divergence. Give more evaluation text.",
                "few_rows",
            )
        if metrics["baseline_perplexity"] > len(self._baseline.tokenizer) / 2:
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

    def _cut_windows(self) -> list[Example]:
        data, documents = self._config.data, self._corpus.evaluation
        window = data.window or min(USUAL_WINDOW, self._baseline.token_limit)
        text = ("" if documents[0].is_passage else "\n\n").join(
            map(self._baseline.render, documents)
        )
        wanted = data.max_eval or USUAL_WINDOWS
        # The start of a huge text gives the same tokens as all of it would, but near the cut.
        enough = wanted * window + TOKENS_NEAR_A_CUT
        tokens = self._baseline.tokens_of(text[: enough * CHARACTERS_PER_TOKEN], special=False)
        if len(tokens) < enough:
            tokens = self._baseline.tokens_of(text, special=False)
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
        first, plain = (
            self._baseline.tokens_of("a", special=special)[:1] for special in (True, False)
        )
        return first if first != plain else []

    def _calibration_tokens(self, document: Document) -> list[int]:
        text = UNKNOWN_WORD.sub("", self._baseline.render(document))
        if _is_chat(document) and self._baseline.tokenizer.chat_template:
            return self._baseline.tokens_of(text, special=False)
        return self._baseline.tokens_of(text.strip(), special=True)


def _is_chat(document: Document) -> bool:
    return not isinstance(document.content, str)


def _key(window: Example) -> int:
    return row_key(identity((str(window.features),)))

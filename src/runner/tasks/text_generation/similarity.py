"""Similarity: has both models answer the same prompts, and compares the answers."""

import json
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runner.checkpoints.finding import find_checkpoint
from runner.core import digests, hardware
from runner.core.errors import UserError
from runner.data.batching import chunks
from runner.plugins import Checkpoint, Decoder, Example
from runner.records.result import ANSWERS_FILE, Metrics
from runner.tasks.text_generation.answer_files import Comparison, read_prompts, write_answers
from runner.tasks.text_generation.cosines import cosines
from runner.tasks.text_generation.decoding import generate
from runner.tasks.text_generation.predictor import Generator

if TYPE_CHECKING:
    from runner.job import Job

STORED_FILE = "answers.json"


def check(job: "Job", generator: Generator) -> None:
    """Finds what would go wrong, before the long work starts."""
    prompts, _ = read_prompts(job.config.similarity)
    if (new_tokens := _new_tokens(job, generator, prompts)) < job.config.similarity.new_tokens:
        job.reporter.warn(
            f"Answers stop at {new_tokens} tokens, since the model takes "
            f"{generator.token_limit} with the prompt.",
            "answers_truncated",
        )
    if file := job.config.similarity.baseline_answers:
        job.reporter.note(f"Similarity is to the answers in {file}, whichever model made them.")
    _embedder(job)


def baseline_answers(
    job: "Job", generator: Generator, baseline: Callable[[], Decoder]
) -> list[str]:
    """Returns the user's own, or else those of the baseline, which answers once for all jobs."""
    settings = job.config.similarity
    prompts, given = read_prompts(settings)
    if given is not None:
        return given
    examples, new_tokens = (
        list(map(generator.prompt, prompts)),
        _new_tokens(job, generator, prompts),
    )

    def ask_baseline(folder: Path) -> None:
        tokens = _generate(job, generator, baseline(), examples, new_tokens, "The baseline answers")
        (folder / STORED_FILE).write_text(json.dumps(tokens))

    shaped_by = {
        "model": job.keys["baseline_export"],
        "prompts": digests.of_examples(examples),
        "decoding": [new_tokens, settings.batch_size, sorted(generator.stop_tokens)],
        "runtime": job.config.runtime.model_dump(),
        "cpu": hardware.cpu_identity(),
    }
    stored = job.stored("baseline_answers", shaped_by, ask_baseline) / STORED_FILE
    return [_text(generator, tokens) for tokens in json.loads(stored.read_text())]


def similarity(job: "Job", generator: Generator, model: Decoder, expected: list[str]) -> Metrics:
    settings = job.config.similarity
    prompts, _ = read_prompts(settings)
    examples, new_tokens = (
        list(map(generator.prompt, prompts)),
        _new_tokens(job, generator, prompts),
    )
    generated = _generate(job, generator, model, examples, new_tokens, "The model answers")
    found = [_text(generator, tokens) for tokens in generated]
    if empty := expected.count(""):
        job.reporter.warn(
            f"The baseline's answer to {empty} of {len(prompts)} prompts is empty, so similarity "
            "says less than it seems to. Give similarity.prompts that suit the model.",
            "empty_answers",
        )
    scores = cosines(_embedder(job), expected, found)
    rows = zip(prompts, expected, found, scores, strict=True)
    write_answers(
        [Comparison(*row, settings.new_tokens, settings.chat_template) for row in rows],
        job.folder / ANSWERS_FILE,
    )
    return {"similarity": statistics.fmean(scores), "similarity_prompts": len(scores)}


def _generate(
    job: "Job",
    generator: Generator,
    decoder: Decoder,
    prompts: Sequence[Example],
    new_tokens: int,
    label: str,
) -> list[list[int]]:
    # In an order of their own, since under `auto` a row's batch can tip a close choice of token.
    order = sorted(range(len(prompts)), key=lambda n: (prompts[n].length, prompts[n].features))
    answers: dict[int, list[int]] = {}
    for rows in job.reporter.track(label, chunks(order, job.config.similarity.batch_size)):
        inputs = generator.collate([prompts[row] for row in rows])
        answers |= zip(
            rows, generate(decoder, inputs, new_tokens, generator.stop_tokens), strict=True
        )
    return [answers[row] for row in range(len(prompts))]


def _text(generator: Generator, tokens: Sequence[int]) -> str:
    """Returns an answer as it would read back from a CSV."""
    return generator.text_of(tokens).replace("\0", "\ufffd").strip()


def _new_tokens(job: "Job", generator: Generator, prompts: Sequence[str]) -> int:
    length, longest = max((generator.prompt(text).length, text) for text in prompts)
    if length >= generator.token_limit:
        raise UserError(
            f"The prompt {longest[:40]!r} has {length} tokens, and the model takes "
            f"{generator.token_limit}. Give shorter similarity.prompts, or say "
            "similarity.enabled=false."
        )
    return min(job.config.similarity.new_tokens, generator.token_limit - length)


def _embedder(job: "Job") -> Checkpoint:
    changes = {"id": job.config.similarity.embedder, "revision": None, "source": "transformers"}
    try:
        return find_checkpoint(job.config.model.model_copy(update=changes), "similarity.embedder")
    except UserError as error:
        raise UserError(f"{error} Or do without it: similarity.enabled=false.") from error

"""Greedy decoding with a KV cache, and its speed."""

import itertools
import statistics
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from runner.core.events import Reporter
from runner.core.memory import release_mapped_weights
from runner.measure.latency import repeat_for
from runner.measure.parity import require_finite
from runner.plugins import Decoder, Inputs

MIN_PASSES = 3


@dataclass(frozen=True)
class Speed:
    first_token_ms: float
    next_token_ms: float
    next_token_p95_ms: float


def greedy(decoder: Decoder, prompts: Inputs) -> Iterator[np.ndarray]:
    """Yields each decoding step's logits, by row, for as long as the caller asks."""
    logits, mask = decoder.infer(decoder.adapt(prompts)), prompts["attention_mask"]
    while True:
        yield logits[:, -1]
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
        step = {
            "input_ids": logits[:, -1:].argmax(-1),
            "attention_mask": mask,
            "position_ids": mask.sum(1, keepdims=True) - 1,
        }
        logits = decoder.extend(step)


def generate(
    decoder: Decoder, prompts: Inputs, new_tokens: int, stop_tokens: Collection[int]
) -> list[list[int]]:
    """Returns each row's answer, without the token that stopped it."""
    answers: list[list[int]] = [[] for _ in prompts["input_ids"]]
    going = set(range(len(answers)))
    for logits in itertools.islice(greedy(decoder, prompts), new_tokens):
        require_finite(logits)
        tokens = logits.argmax(-1).tolist()
        going = {row for row in going if tokens[row] not in stop_tokens}
        if not going:
            break
        for row in going:
            answers[row].append(tokens[row])
    return answers


def logits_in_steps(decoder: Decoder, inputs: Inputs, steps: int) -> np.ndarray:
    """Returns the last positions' logits, each computed by its own call through the KV cache."""
    length = inputs["input_ids"].shape[1]
    first = max(length - steps, 0)

    def part(start: int, end: int) -> Inputs:
        mask = {"attention_mask": inputs["attention_mask"][:, :end]}
        return {name: array[:, start:end] for name, array in inputs.items()} | mask

    logits = [decoder.infer(decoder.adapt(part(0, first + 1)))[:, -1:]]
    logits += [decoder.extend(part(place, place + 1)) for place in range(first + 1, length)]
    return np.concatenate(logits, axis=1)


def median_speeds(
    decoders: Mapping[str, Decoder],
    prompts: Inputs,
    new_tokens: int,
    seconds: float,
    reporter: Reporter,
) -> dict[str, Speed]:
    """The models take turns of `new_tokens` tokens, and ignore their stop tokens."""

    def durations(decoder: Decoder) -> np.ndarray:
        steps = itertools.islice(greedy(decoder, prompts), new_tokens)
        start = time.perf_counter()
        return np.diff([start, *(time.perf_counter() for _ in steps)]) * 1000

    def one_pass() -> dict[str, np.ndarray]:
        return {name: durations(decoder) for name, decoder in decoders.items()}

    for decoder in decoders.values():  # the runtime repacks the weights in a model's first turn
        release_mapped_weights()
        durations(decoder)
    release_mapped_weights()
    passes = repeat_for(one_pass, seconds, MIN_PASSES, reporter)
    return {
        name: Speed(
            statistics.median(float(turn[name][0]) for turn in passes),
            statistics.median(float(step) for turn in passes for step in turn[name][1:]),
            float(np.percentile([turn[name][1:] for turn in passes], 95)),
        )
        for name in decoders
    }

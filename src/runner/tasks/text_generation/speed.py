"""Times a language model's first token and each token after it."""

import itertools
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.core.events import Reporter
from runner.core.memory import release_mapped_weights
from runner.measure.latency import limit_seconds, repeat_for
from runner.plugins import Decoder, Inputs
from runner.runtime.predictor import Predictor
from runner.tasks.text_generation.decoding import generate, greedy

MIN_PASSES = 3


@dataclass(frozen=True)
class Speed:
    first_token_ms: float
    next_token_ms: float
    next_token_p95_ms: float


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
    end = time.perf_counter() + limit_seconds(seconds)
    passes = repeat_for(one_pass, seconds, MIN_PASSES, reporter, end)
    return {
        name: Speed(
            statistics.median(float(turn[name][0]) for turn in passes),
            statistics.median(float(step) for turn in passes for step in turn[name][1:]),
            float(np.percentile([turn[name][1:] for turn in passes], 95)),
        )
        for name in decoders
    }


def warm_up(predictor: Predictor, engine: Any) -> None:
    """Has the runtime repack its weights on a short input, after which the file's can go."""
    generate(engine, predictor.synthetic_inputs(1, predictor.probe_lengths[0], padded=False), 2, ())
    release_mapped_weights()

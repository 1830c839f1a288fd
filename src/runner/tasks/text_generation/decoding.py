"""Greedy decoding with a KV cache."""

import itertools
from collections.abc import Collection, Iterator

import numpy as np

from runner.plugins import Decoder, Inputs
from runner.runtime.ports import require_finite, stacked


def greedy(decoder: Decoder, prompts: Inputs) -> Iterator[np.ndarray]:
    """Yields each decoding step's logits, by row, for as long as the caller asks."""
    logits, mask = stacked(decoder.infer(decoder.adapt(prompts))), prompts["attention_mask"]
    while True:
        yield logits[:, -1]
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
        step = {
            "input_ids": logits[:, -1:].argmax(-1),
            "attention_mask": mask,
            "position_ids": mask.sum(1, keepdims=True) - 1,
        }
        logits = stacked(decoder.extend(step))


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

    outputs = [decoder.infer(decoder.adapt(part(0, first + 1)))]
    outputs += [decoder.extend(part(place, place + 1)) for place in range(first + 1, length)]
    return np.concatenate([stacked(step)[:, -1:] for step in outputs], axis=1)

"""Cuts a long document into passages that a model takes whole, by that model's own tokenizer."""

import re
from collections.abc import Iterator
from typing import Any

from runner.core.errors import UserError

LONGEST_WHOLE, LONGEST_PASSAGE = 512, 256  # tokens, however many the model takes
MOST_CHARACTERS_PER_TOKEN = 16
# Where a passage may end, the best first: a paragraph, a sentence, a line, a word.
ENDS = tuple(
    re.compile(rf"(?s).*(?:{end})")
    for end in (r"\n\s*\n", r"[.!?\u0964\u061f]\s|[\u3002\uff01\uff1f]", r"\n", r"\s")
)


def cut_into_passages(text: str, tokenizer: Any, reserved: int) -> Iterator[str]:
    """`reserved` counts the tokens that a row has besides the passage, such as a prompt's."""

    def count(part: str) -> int:
        return len(tokenizer(part, add_special_tokens=False, verbose=False)["input_ids"])

    text, limit = text.strip(), tokenizer.model_max_length
    whole, room = (min(limit, most) - reserved for most in (LONGEST_WHOLE, LONGEST_PASSAGE))
    if room < 2:
        raise UserError(f"A row of {limit} tokens has no room for text. Raise data.max_length.")
    if len(text) <= whole * MOST_CHARACTERS_PER_TOKEN and count(text) <= whole:
        yield from filter(None, [text])
        return
    start, reach = 0, room * MOST_CHARACTERS_PER_TOKEN
    while start < len(text):
        end = _best_end(text, start, start + reach)
        while (tokens := count(passage := text[start:end].strip())) > room and end - start > 1:
            end = _best_end(text, start, start + max((end - start) * room // tokens, 1))
        yield from filter(None, [passage])
        reach = min((end - start) * room // max(tokens, 1), room * MOST_CHARACTERS_PER_TOKEN)
        start, reach = end, max(reach, room)


def _best_end(text: str, start: int, limit: int) -> int:
    """Returns the best place to end in the second half of what is within reach."""
    if limit >= len(text):
        return len(text)
    matches = (end.match(text, (start + limit) // 2, limit) for end in ENDS)
    return next((match.end() for match in matches if match), limit)

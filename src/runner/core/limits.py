"""The most that an input may hold. Each is above real use, and far below what exhausts memory."""

import re
from collections.abc import Mapping
from typing import Any

from runner.core.errors import UserError

ROW_CHARACTERS = 1_000_000
IMAGE_PIXELS = 250_000_000
IMAGE_ASPECT = 200  # resizing the shorter side would blow a thinner image up
CLIP_SECONDS = 600
NESTING = 32
UNPACKED_RATIO, UNPACKED_ANYWAY = 200, 100_000_000  # of a compressed file: times its size, or bytes

STRING_COMMENT_OR_BRACKET = re.compile(
    r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|(?<!:)//.*|/\*(?s:.*?)\*/|[][{}]"""
)


def too_long(place: object) -> UserError:
    return UserError(
        f"{place} is longer than the limit of {ROW_CHARACTERS:,} characters for a row. Shorten "
        "or split it, and check that the file has its line breaks and closing quotes."
    )


def unpacks_too_far(file: object) -> UserError:
    return UserError(
        f"{file} unpacks to over the limit of {UNPACKED_RATIO} times its size. If that is right, "
        "unpack it first."
    )


def too_deep(source: object) -> UserError:
    return UserError(f"{source} nests deeper than the limit of {NESTING} levels. Flatten it.")


def check_brackets(text: str, source: object) -> None:
    """Refuses text that nests too deeply, before a recursive parser gets it."""
    depth = 0
    for token in STRING_COMMENT_OR_BRACKET.finditer(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth > NESTING:
            raise too_deep(source)


def check_depth(value: Any, source: object, depth: int = 0) -> None:
    if isinstance(value, Mapping | list):
        if depth >= NESTING:
            raise too_deep(source)
        for inner in value.values() if isinstance(value, Mapping) else value:
            check_depth(inner, source, depth + 1)

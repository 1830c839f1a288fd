"""Reads a row that a program gives to a predictor."""

import base64
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.core.errors import UserError
from runner.data.media import Item, file_item
from runner.data.requests import PATH_NAMES

TEXT_COLUMNS = (
    ("text", "sentence", "sentence1", "premise", "question1", "text1", "text_a"),
    ("text_pair", "sentence2", "hypothesis", "question2", "text2", "text_b"),
)


def cells_of(row: Any, columns: Sequence[Sequence[str]]) -> list[Any]:
    """`columns` has the usual names of each input, by which a dict's cells are chosen."""
    if isinstance(row, Mapping):
        by_name = {str(name).casefold(): cell for name, cell in row.items()}
        named = []
        for names in columns:
            present = [name.casefold() for name in names if name.casefold() in by_name]
            if not present:
                break
            named.append(by_name.pop(present[0]))
        return named or list(row.values())
    if isinstance(row, list | tuple | np.ndarray):
        return list(row)
    return [row]


def texts_of(
    row: Any, counts: Collection[int], columns: Sequence[Sequence[str]]
) -> tuple[str, ...]:
    """Returns the row's texts, whose number must be one of `counts`."""
    cells = cells_of(row, columns[: max(counts)])
    if len(cells) not in counts or not all(isinstance(cell, str) for cell in cells):
        wanted = " or ".join("one text" if count == 1 else "two texts" for count in counts)
        keys = " and ".join(names[0] for names in columns[: max(counts)])
        raise UserError(f"Each row should be {wanted}, or a dict with {keys}. One is {row!r:.80}.")
    return tuple(map(str, cells))


def file_of(row: Any) -> Item:
    """Returns the image or the clip whose path or bytes the row gives."""
    match cells_of(row, [PATH_NAMES]):
        case [Item() as item]:
            return item
        case [bytes() as content]:
            return Item("in the request", None, lambda: content)
        case [str() | os.PathLike() as name]:
            if not os.path.isfile(name):  # noqa: PTH113 (Path raises on a name that is too long)
                raise UserError(f"{name!s:.200} is not a file. Give a file's path or its bytes.")
            return file_item(Path(name))
    raise UserError(f"Each row should be one file's path or bytes. One is {row!r:.80}.")


def decode_file(cell: Any) -> bytes:
    """A request from the network holds a file's content, and must never name a local file."""
    try:
        return cell if isinstance(cell, bytes) else base64.b64decode(cell)
    except (ValueError, TypeError):
        raise UserError("Each row should be one file's bytes, in base64.") from None

"""Reads a list that a cell holds as text, as JSON, Python or NumPy writes it."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from runner.core.errors import UserError

QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
NUMBER = r"[+-]?\d+\.?\d*(?:e[+-]?\d+)?|True|False"
ITEM = re.compile(rf"(?:np\.\w+\()?({QUOTED}|\.\.\.|{NUMBER})\)?(?=[\s,]|\Z)")
NUMPY_ARRAY = re.compile(r"array\((\[.*?\])(?:,\s*dtype=[^)]+)?\)", re.DOTALL)
UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def written_list(cell: Any, place: object) -> list[Any] | None:
    """Returns None for a cell that is no list, such as a text that starts with a bracket."""
    if isinstance(cell, list):
        return cell
    text = cell.strip() if isinstance(cell, str) else ""
    if not (text.startswith("[") and text.endswith("]")):
        return None
    with suppress(*UNREADABLE):
        return list(json.loads(text))
    if ITEM.sub("", text[1:-1]).strip(" ,\n"):
        nested = written_value(text)
        return nested if isinstance(nested, list) else None
    # Item by item, since NumPy writes no commas, and Python would then join the texts.
    items = ITEM.findall(text[1:-1])
    if "..." in items[1:-1]:
        raise UserError(
            f"{place} has a list that was shortened with '...' when it was saved. Save the table "
            "as JSON Lines or Parquet."
        )
    with suppress(*UNREADABLE):
        return None if "..." in items else list(map(ast.literal_eval, items))
    return None


def written_value(text: str) -> Any:
    """Returns the dict or the nested list that a text spells, or None."""

    def with_commas(array: re.Match[str]) -> str:
        return repr(written_list(array[1], "A cell"))

    with suppress(*UNREADABLE):
        return json.loads(text)
    with suppress(*UNREADABLE):
        return ast.literal_eval(re.sub(r"\}\n \{", "}, {", NUMPY_ARRAY.sub(with_commas, text)))
    return None

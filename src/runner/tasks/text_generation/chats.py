"""What a table's rows hold for a language model: a text each, or a chat."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.columns import find_column
from runner.data.lists import written_list
from runner.data.tables import Table
from runner.data.tables.names import CHAT_NAMES, PROMPT_NAMES, REPLY_NAMES
from runner.data.text import check_text

Messages = list[dict[str, str]]  # each with a role and its content

TEXT_NAMES = ("text", "content", "sentence")
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}


def read_contents(table: Table, data: DataConfig) -> Iterator[tuple[str, str | Messages]]:
    """Yields each row's place and content, and skips blank rows."""
    columns = text_columns(table, data)
    for row, cells in table.rows():
        place = str(row)
        if absent := [column for column in columns if column not in cells]:
            raise UserError(f"{place} has no {absent[0]!r}, as other rows do. Add it.")
        for name in columns:
            cell = cells[name]
            check_text(
                cell
                if isinstance(cell, str)
                else json.dumps(cell, ensure_ascii=False, default=str),
                row,
            )
        values = [_content(cells[column], place, column) for column in columns]
        if len(values) == 2 and any(values):
            yield place, _as_chat(values[0], "user") + _as_chat(values[1], "assistant")
        elif values[0]:
            yield place, values[0]


def text_columns(table: Table, data: DataConfig) -> list[str]:
    if data.text_pair_column and not data.text_column:
        raise UserError("data.text_pair_column names the reply, so set data.text_column too.")
    if data.text_column:
        settings = ["text_column", *(["text_pair_column"] if data.text_pair_column else [])]
        return [str(find_column(table, data, setting)) for setting in settings]
    by_name = {name.casefold(): name for name in table.columns}
    choices = [
        *((name,) for name in CHAT_NAMES + TEXT_NAMES),
        *itertools.product(PROMPT_NAMES, REPLY_NAMES),
        ("prompt",),
    ]
    for names in choices:
        if all(name in by_name for name in names):
            return [by_name[name] for name in names]
    if len(table.columns) != 1:
        raise UserError(
            f"Cannot tell which column of {table.source} is the text. It has "
            f"{', '.join(f'{name[:40]!r}' for name in table.columns)}. Set data.text_column, and "
            "data.text_pair_column if another holds the reply."
        )
    return table.columns


def _content(value: Any, place: str, column: str) -> str | Messages:
    if column.casefold() in CHAT_NAMES and str(value).startswith("[") and isinstance(value, str):
        value = written_list(value, place)
        if value is None:
            raise UserError(f"{place} has messages that cannot be read. Save it as JSON Lines.")
    if isinstance(value, list):
        return [_message(message, place) for message in value]
    if isinstance(value, dict):
        raise UserError(f"{place} has an object where a text or a list of messages belongs.")
    return str(value) if value is not None and str(value).strip() else ""


def _message(message: Any, place: str) -> dict[str, str]:
    fields = message if isinstance(message, dict) else {}
    role, content = (
        fields.get("role", fields.get("from")),
        fields.get("content", fields.get("value")),
    )
    if content is None and fields.get("tool_calls"):
        content = json.dumps(fields["tool_calls"], default=str)
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        parts = [part.get("text") for part in content]
        content = "".join(parts) if all(isinstance(part, str) for part in parts) else None
    if not isinstance(role, str) or not isinstance(content, str):
        raise UserError(
            f'{place} has a message that is not text such as {{"role": "user", "content": "..."}}. '
            "Correct or remove the row."
        )
    return {"role": SHAREGPT_ROLES.get(role, role), "content": content}


def _as_chat(content: str | Messages, role: str) -> Messages:
    return [{"role": role, "content": content}] if isinstance(content, str) else content

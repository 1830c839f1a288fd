"""Entities as character offsets, as doccano, Prodigy and Label Studio export them."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.columns import find_column
from runner.data.lists import written_list
from runner.data.retrieval.columns import named
from runner.data.tables import Place, Table
from runner.data.tables.names import TEXT_NAMES
from runner.data.text import cell_text
from runner.data.words import word_spans
from runner.tasks.token_classification.reader.word_rows import unclear_tags_error

STARTS, ENDS = ("start", "start_offset"), ("end", "end_offset")
KINDS = ("label", "labels", "type", "entity_group", "entity")
NOT_ANNOTATIONS = ("predictions", "prediction", "drafts", "relations")
Spans = list[tuple[int, int]]


class Entity(NamedTuple):
    start: int
    end: int
    kind: str


def entity_column(table: Table, data: DataConfig) -> str | None:
    """Returns the column whose cells list entities. A text may have none, so all rows count."""
    given = find_column(table, data, "label_column")
    names = [given] if given else [one for one in table.columns if one not in NOT_ANNOTATIONS]
    for place, row in table.rows():
        lists = {name: written_list(row.get(name), place) for name in names}
        found = [name for name, items in lists.items() if items and _is_an_entity(items[0])]
        if found[1:]:
            raise unclear_tags_error(table, found)
        if found:
            return found[0]
        if not (names := [name for name in names if not lists[name] and not _is_text(row, name)]):
            break
    return None


def annotated_text(table: Table, data: DataConfig, row: Mapping[str, Any], place: Place) -> str:
    """The text is not stripped, since the offsets count from its start."""
    cells = row["data"] if isinstance(row.get("data"), dict) else row  # Label Studio's
    by_name = {name.casefold(): cell for name, cell in cells.items()}
    names = [data.text_column.casefold()] if data.text_column else [*TEXT_NAMES, "data"]
    if not set(names) & {*by_name, *map(str.casefold, table.columns)}:
        raise UserError(f"Cannot tell which is the text: {', '.join(cells)}. Set data.text_column.")
    cell = next((by_name[name] for name in names if name in by_name), None)
    return str(cell) if cell_text(cell, place) else ""


def is_label_studios(table: Table) -> bool:
    first = next(table.rows())[1]
    return isinstance(first.get("data"), dict) and not named(table, TEXT_NAMES)


def tagged_words(
    text: str, row: Mapping[str, Any], column: str, place: Place
) -> tuple[Spans, list[str] | None]:
    """Returns the words, and an IOB2 tag for each unless the text was not annotated."""
    items = _annotation(row, column, place)
    if items is None:
        return word_spans(text), None
    entities = sorted({_entity(item, text, place) for item in items})
    for one, other in pairwise(entities):
        if other.start < one.end:
            raise UserError(
                f"{place} has entities that overlap, at the characters {one.start} and "
                f"{other.start}. A tagger gives each word one tag, so keep one of them."
            )
    spans, tags = list[tuple[int, int]](), list[str]()
    for start, end, kind in _with_gaps(entities, len(text)):
        for number, (first, last) in enumerate(word_spans(text[start:end])):
            spans.append((start + first, start + last))
            tags.append(f"{'I' if number else 'B'}-{kind}" if kind else "O")
    return spans, tags


def _annotation(row: Mapping[str, Any], column: str, place: Place) -> list[Any] | None:
    answer = row.get("answer")  # Prodigy's verdict on the annotation
    if answer in ("reject", "ignore"):
        return None
    items = written_list(row.get(column), place)
    if items is None:  # these tools leave the key out where they found no entity
        return [] if answer == "accept" or row.get("annotation_id") else None
    if "data" not in row or column != "annotations" or (items and "result" not in items[0]):
        return items
    finished = [one for one in items if not one.get("was_cancelled")]
    if not finished:
        return None
    chosen = max(finished, key=lambda one: bool(one.get("ground_truth")))
    return [one["value"] for one in chosen["result"] if _is_an_entity(one.get("value"))]


def _is_an_entity(item: Any) -> bool:
    if isinstance(item, dict):
        return "result" in item or not any(item.keys().isdisjoint(one) for one in (STARTS, KINDS))
    is_triple = isinstance(item, list | tuple) and len(item) == 3
    return is_triple and isinstance(item[0], int) and isinstance(item[2], str)


def _is_text(row: Mapping[str, Any], name: str) -> bool:
    return isinstance(cell := row.get(name), str) and cell.strip() not in ("", "[]")


def _entity(item: Any, text: str, place: Place) -> Entity:
    try:
        stated = item.get("text") if isinstance(item, dict) else None
        if isinstance(item, dict):
            item = [item[next(filter(item.__contains__, keys))] for keys in (STARTS, ENDS, KINDS)]
        start, end, kind = item
        (kind,) = kind if isinstance(kind, list) else [kind]
        start, end = int(start), int(end)
    except (StopIteration, TypeError, ValueError):
        raise UserError(f"{place} has an entity without a start, an end and one type.") from None
    if stated and not _is_same(text[start:end], stated):
        # A browser counts an emoji as two characters.
        units = text.encode("utf-16-le")
        start, end = (len(units[: 2 * n].decode("utf-16-le", "ignore")) for n in (start, end))
    if not 0 <= start < end <= len(text) or (stated and not _is_same(text[start:end], stated)):
        raise UserError(
            f"{place} has an entity from {item[0]} to {item[1]}, which does not fit its text. "
            "Export the texts as they were annotated."
        )
    return Entity(start, end, str(kind).strip())


def _is_same(found: str, stated: str) -> bool:
    return found.split() in (stated.split(), stated.replace("\\n", " ").split())


def _with_gaps(entities: list[Entity], length: int) -> Iterator[Entity]:
    done = 0
    for entity in entities:
        yield from (Entity(done, entity.start, ""), entity)
        done = entity.end
    yield Entity(done, length, "")

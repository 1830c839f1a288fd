"""A table, whose rows are read on demand so that a big one never sits in memory whole."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from runner.core.errors import UserError

SAMPLED_ROWS = 200


class Place(NamedTuple):
    """Where a row is, for messages."""

    prefix: str  # such as "reviews.csv, line"
    number: int

    def __str__(self) -> str:
        return f"{self.prefix} {self.number}"


Rows = Iterator[tuple[Place, dict[str, Any]]]


@dataclass(frozen=True)
class Layout:
    """A file's format. A setting that is None is detected."""

    encoding: str | None = None
    delimiter: str | None = None
    quoting: bool | None = None
    header_line: int | None = None  # 0: there is none
    sheet: str | None = None
    names: Sequence[str] = ()  # columns that the user expects, by which a header is known
    needs_known_name: bool = False  # a line with none of the usual names or those is no header
    keeps_all: bool = False  # nameless last columns are read, and so are one column's blank rows


@dataclass(frozen=True)
class Table:
    source: str
    columns: list[str]
    rows: Callable[[], Rows]
    notes: list[str] = field(default_factory=list)  # what was assumed in reading it
    has_header: bool = True  # False: the columns are named 1, 2 and so on
    class_names: dict[str, list[str]] = field(default_factory=dict)  # a hub set's, by column
    prose: str | None = None  # the whole of a file of running text
    # Each column's heading in the file, also of those that `columns` omits since they have none.
    headings: dict[str, str] = field(default_factory=dict)

    def note_unused(self, used: Collection[str | None]) -> None:
        if unused := [name for name in self.columns if name not in used]:
            note = f"Not used in {self.source}: the column(s) {', '.join(unused)}."
            self.notes.extend({note} - set(self.notes))

    def sample(self, column: str) -> list[str]:
        """Returns a column's first cells as text."""
        cells = (row.get(column) for _, row in islice(self.rows(), SAMPLED_ROWS))
        return ["" if cell is None else str(cell).strip() for cell in cells]


def from_records(source: str, unit: str, records: Callable[[], Iterable[tuple[int, Any]]]) -> Table:
    """Makes a table of numbered objects, whose keys may differ in case from row to row."""
    prefix, spellings = f"{source}, {unit}", dict[str, str]()
    names: dict[Any, str] = {}
    for number, record in records():
        if not isinstance(record, dict):
            example = '{"text": "...", "label": "..."}'
            raise UserError(f"{prefix} {number} is not an object such as {example}.")
        for key in [key for key in record if key not in names]:
            names[key] = spellings.setdefault(key.strip().casefold(), key.strip())

    def rows() -> Rows:
        for number, record in records():
            cells = {names[key]: value for key, value in record.items()}
            if len(cells) < len(record):
                refuse_twins(record, f"{prefix} {number}")
            yield Place(prefix, number), cells

    return Table(source, list(spellings.values()), rows)


def refuse_twins(names: Iterable[str], source: str) -> None:
    seen = set()
    for name in filter(None, map(str.strip, names)):
        if name.casefold() in seen:
            raise UserError(f"{source} has two columns named {name!r}. Rename one.")
        seen.add(name.casefold())

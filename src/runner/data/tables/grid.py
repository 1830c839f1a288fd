"""Makes a table from the cells of a delimited file or a sheet, and detects its header."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from runner.core.errors import UserError
from runner.data.labels import normalise
from runner.data.tables.names import USUAL_NAMES
from runner.data.tables.table import SAMPLED_ROWS, Layout, Place, Rows, Table, refuse_twins

Record = tuple[int, list[str]]  # with the number of its first line

MAX_TITLE_LINES = 20
MAX_NAME_WORDS = 4
NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?")


def to_table(
    source: str, unit: str, records: Callable[[], Iterable[Record]], layout: Layout, advice: str
) -> Table:
    """`advice` is for a row with the wrong number of cells. With none, short rows are padded."""
    prefix, head = f"{source}, {unit}", sample_of(records())
    if not head:
        return Table(source, [], lambda: iter(()))
    start, has_header = _find_start(head, layout, prefix)
    first = next(cells for line, cells in head if line == start)
    below = [cells for line, cells in head if line > start]
    if has_header:
        width = len(_trimmed(first))
        if layout.keeps_all:
            width = max([width, *(min(len(_trimmed(cells)), len(first)) for cells in below)])
        headings = [name.strip() for name in first[:width]]
        refuse_twins(headings, f"{prefix} {start}")
    else:
        width = max(len(_trimmed(cells)) for line, cells in head if line >= start)
        width = min(width, len(first)) if advice else width
        headings = [str(number + 1) for number in range(width)]
    names = [heading or _numbered(place, headings) for place, heading in enumerate(headings)]
    keeps_blank_rows = layout.keeps_all and len(names) == 1
    first_row = 1 if keeps_blank_rows and not has_header else start + has_header

    notes = [
        f"{prefix} {line} is skipped as a title: {' '.join(cells).strip()[:60]!r}. If it is "
        "not one, set data.header_line."
        for line, cells in head
        if line < start
    ]
    if not has_header:
        notes.append(f"{source} has no header, so its columns are numbered (data.header_line).")

    def rows() -> Rows:
        for line, cells in (_with_inner_blanks if keeps_blank_rows else _not_blank)(records()):
            if line < first_row:
                continue
            if has_header and cells == first and len(names) > 1:  # as where files were joined
                if (note := f"{prefix} {line} repeats the header.") not in notes:
                    notes.append(note)
                continue
            if len(cells) != len(names):
                if len(_trimmed(cells)) > len(names) or (advice and len(cells) < len(names)):
                    fix = advice if len(cells) > len(names) else "Complete it, or remove it."
                    raise UserError(
                        f"{prefix} {line} has {len(_trimmed(cells))} cells, but {unit} {start} has "
                        f"{len(names)}. It starts {cells[0][:40]!r}. {fix or 'Name each column.'} "
                        "If the header is another line, set data.header_line."
                    )
                cells = [*cells, *[""] * len(names)][: len(names)]
            yield Place(prefix, line), dict(zip(names, cells, strict=True))

    # A column with no name is usually pandas' index, unless its values repeat as labels do.
    columns = [
        name
        for place, name in enumerate(names)
        if headings[place] or repeated_values(_column(below, place))
    ]
    by_name = dict(zip(names, headings, strict=True))
    return Table(source, columns, rows, notes, has_header, headings=by_name)


def _numbered(place: int, headings: Sequence[str]) -> str:
    name = str(place + 1)
    return f"column {name}" if name in headings else name


def _with_inner_blanks(records: Iterable[Record]) -> Iterator[Record]:
    """Gives an empty line one empty cell, unless it is at the end of the file."""
    empty_lines: list[int] = []
    for line, cells in records:
        if not cells:
            empty_lines.append(line)
            continue
        yield from ((number, [""]) for number in empty_lines)
        empty_lines.clear()
        yield line, cells


def sample_of(records: Iterable[Record]) -> list[Record]:
    return list(islice(_not_blank(records), SAMPLED_ROWS))


def named_header(head: Sequence[Record], layout: Layout) -> Record | None:
    """Returns the first line with a usual column name that is not also a value in that column."""
    known = USUAL_NAMES | {name.casefold() for name in layout.names if not name.isdigit()}
    widest = min(max((_filled(cells) for _, cells in head), default=0), 2)
    for line, cells in head[:MAX_TITLE_LINES]:
        others = [other for _, other in head if other != cells]
        is_named = any(
            _key(cell) in known and _key(cell) not in map(_key, _column(others, place))
            for place, cell in enumerate(cells)
        )
        # pandas leaves the heading of its index empty.
        is_wide = _filled(cells) >= widest or (not cells[0] and len(cells) == len(head[-1][1]))
        if is_named and is_wide and not _has_a_value(cells, others):
            return line, cells
    return None


def repeated_values(values: Sequence[str]) -> set[str | None]:
    """Returns a column's values if they are few, as labels are, and else an empty set."""
    filled = list(filter(None, map(normalise, values)))
    distinct: set[str | None] = set(filled)
    are_numbers = all(map(NUMBER.fullmatch, filled))
    few = max(len(filled) / 2, 2 if are_numbers else 0)
    return distinct if len(distinct) <= few else set()


def _find_start(head: Sequence[Record], layout: Layout, prefix: str) -> tuple[int, bool]:
    """Returns the first line of the table, and whether it is a header."""
    if layout.header_line == 0:
        return head[0][0], False
    if layout.header_line:
        if layout.header_line not in dict(head):
            raise UserError(f"{prefix} {layout.header_line} is empty. Correct data.header_line.")
        return layout.header_line, True
    if header := named_header(head, layout):
        return header[0], True
    if layout.needs_known_name:
        return head[0][0], False
    top = head[:MAX_TITLE_LINES]
    line, first = next((record for record in top if _filled(record[1]) > 1), head[0])
    below = [cells for number, cells in head if number > line]
    if below and list(filter(None, first)) == list(map(str, range(max(_filled(first), 2)))):
        return next(number for number, _ in head if number > line), False  # pandas numbered them
    if _filled(first) == 1 or _has_a_value(first, below):
        return line, False
    if all(len(cell.split()) <= MAX_NAME_WORDS and not NUMBER.fullmatch(cell) for cell in first):
        return line, True
    raise UserError(
        f"Cannot tell whether {prefix} {line} is the header or a row. Say data.header_line={line}, "
        "or data.header_line=0 if there is no header."
    )


def _has_a_value(cells: Sequence[str], others: Sequence[list[str]]) -> bool:
    """Whether it holds a label as the other rows do."""
    for place, cell in enumerate(cells):
        values, label = repeated_values(_column(others, place)), normalise(cell)
        if label in values:
            return True
        if values and label and all(NUMBER.fullmatch(str(one)) for one in (label, *values)):
            return True
    return False


def _column(rows: Sequence[list[str]], place: int) -> list[str]:
    return [cells[place] for cells in rows if place < len(cells)]


def _key(cell: str) -> str:
    return cell.strip(' "\t').casefold()


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def _not_blank(records: Iterable[Record]) -> Iterator[Record]:
    return (record for record in records if any(map(str.strip, record[1])))

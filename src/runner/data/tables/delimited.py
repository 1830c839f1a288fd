"""CSV, TSV and delimited .txt: detects the delimiter, and whether quotes enclose cells."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from runner.core import limits
from runner.core.errors import UserError
from runner.data.labels import normalise
from runner.data.tables import fasttext, grid
from runner.data.tables.decoding import find_encoding, read_lines, suffix_of
from runner.data.tables.grid import Record
from runner.data.tables.table import SAMPLED_ROWS, Layout, Table

NO_DELIMITER = "\0"  # no line of text has it
SPELLED = {"tab": "\t", "\\t": "\t", "none": NO_DELIMITER}
DELIMITERS = ("\t", ";", "|", ",")  # the least likely in a sentence first
EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
QUOTED_TEXT = re.compile(rf"(?m)(?:^|(?<=[\t;|,])){QUOTED_CELL.pattern}(?=[\t;|,]|$)")

Lines = Callable[[], Iterator[str]]


def read(path: Path, layout: Layout) -> Table:
    encoding, notes = find_encoding(path, layout.encoding)
    if layout.delimiter is None and fasttext.is_fasttext(read_lines(path, encoding)):
        return fasttext.read(path, encoding, notes)
    hint = EXCEL_HINT.fullmatch(next(read_lines(path, encoding), ""))

    def lines() -> Iterator[str]:
        found = read_lines(path, encoding)
        return chain(["\n"], islice(found, 1, None)) if hint else found

    given = layout.delimiter or (hint[1] if hint else None)
    delimiter = SPELLED.get(given, given) if given else _find_delimiter(path, lines, layout)
    quoting = _uses_quotes(lines, delimiter, layout) if layout.quoting is None else layout.quoting

    def records() -> Iterator[Record]:
        if not quoting:
            return _split(lines(), delimiter)
        parsed = _parse(lines(), delimiter, path)
        return parsed if layout.quoting else _without_swallowed_rows(parsed, delimiter, path)

    advice = (
        f"Text that holds {delimiter!r} needs double quotes around it. If that is not the "
        "delimiter, set data.delimiter, to none for one text a line."
    )
    table = grid.to_table(str(path), "line", records, layout, advice)
    table.notes[:0] = notes
    return table


def _find_delimiter(path: Path, lines: Lines, layout: Layout) -> str:
    """Goes by a header with usual column names, then by the extension, then by `csv.Sniffer`."""
    if layout.header_line:
        header = next(islice(lines(), layout.header_line - 1, None), "")
        return max((NO_DELIMITER, *DELIMITERS), key=header.count)
    head = list(islice(filter(str.strip, lines()), SAMPLED_ROWS))
    if layout.header_line is None:
        named = {one: grid.named_header(list(_split(head, one)), layout) for one in DELIMITERS}
        if wide := [(found[0], one) for one, found in named.items() if found and len(found[1]) > 1]:
            return min(wide, key=lambda pair: pair[0])[1]
        if grid.named_header(list(_split(head[:1], NO_DELIMITER)), layout):
            return NO_DELIMITER
    if suffix_of(path) == ".tsv" and 2 * sum("\t" in line for line in head) > len(head):
        return "\t"
    # Quoted text would mislead the sniffer, and so would a title.
    rows = QUOTED_TEXT.sub("x", "".join(head)).replace("'", "").replace('"', "").splitlines(True)
    sniffer, rows = csv.Sniffer(), rows[min(len(rows) // 2, grid.MAX_TITLE_LINES) :]
    sniffer.preferred = list(DELIMITERS)
    with suppress(csv.Error):
        return sniffer.sniff("".join(rows), "".join(DELIMITERS)).delimiter
    return NO_DELIMITER


def _uses_quotes(lines: Lines, delimiter: str, layout: Layout) -> bool:
    """Whether quotes enclose cells. In a TSV a stray one is text, and must swallow no rows."""
    if delimiter not in ("\t", NO_DELIMITER):
        return True
    if delimiter == NO_DELIMITER:
        # A CSV of one column quotes every text that has a comma or a quote.
        return all(
            QUOTED_CELL.fullmatch(one) or not re.search('[",]', one) for one in _cells(lines)
        )
    head = grid.sample_of(_split(lines(), delimiter))
    header = grid.named_header(head, layout) or next((r for r in head if len(r[1]) > 1), (1, []))
    if header[1] and all(map(QUOTED_CELL.fullmatch, header[1])):
        return True
    start, width, has_stray = layout.header_line or header[0], len(header[1]), False
    for line, cells in _split(lines(), delimiter):
        if line >= start and any(map(str.strip, cells)):
            if len(cells) < width or any(map(str.strip, cells[width:])):
                return True  # a cell holds a tab or a line break
            has_stray |= any('"' in cell and not QUOTED_CELL.fullmatch(cell) for cell in cells)
    return not has_stray


def _cells(lines: Lines) -> Iterator[str]:
    """Yields the cells of a one-column file. A cell goes on for as long as its quote is open."""
    parts, is_open = [], False
    for line in lines():
        parts.append(line)
        is_open ^= line.count('"') % 2 == 1
        if not (is_open and parts[0].startswith('"')):
            yield "".join(parts).removesuffix("\n")
            parts, is_open = [], False
    yield "".join(parts)


def _split(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """An empty line has no cells, as in `csv.reader`."""
    texts = (line.removesuffix("\n") for line in lines)
    return enumerate((text.split(delimiter) if text else [] for text in texts), 1)


def _parse(lines: Iterable[str], delimiter: str, path: Path) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARACTERS))
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.too_long(f"{path}, line {line}") from None
        raise UserError(
            f"{path}, line {line} cannot be read: {error}. Close each quote, and double the "
            "quotes inside quoted text. If quotes are just text here, say data.quoting=false."
        ) from None


def _without_swallowed_rows(
    records: Iterator[Record], delimiter: str, path: Path
) -> Iterator[Record]:
    """Two stray quotes make valid CSV, in which the rows between them are one cell."""
    head = list(islice(records, SAMPLED_ROWS))
    ends = [{normalise(cells[end]) for _, cells in head if len(cells) > 1} for end in (0, -1)]
    for line, cells in chain(head, records):
        for place, cell in enumerate(cells):
            if "\n" in cell and _holds_rows(cell, place, len(cells), delimiter, ends):
                raise UserError(
                    f"{path}, line {line} opens a quote that runs over lines which look like rows. "
                    "Say data.quoting=false if they are rows, or data.quoting=true if they are "
                    "one text."
                )
        yield line, cells


def _holds_rows(
    cell: str, place: int, width: int, delimiter: str, ends: Sequence[set[str | None]]
) -> bool:
    """Whether its lines end, or begin, with what the table's last or first column holds."""
    parts = [line.split(delimiter) for line in cell.split("\n") if line]
    lines, end = (parts[:-1], -1) if place < width - 1 else (parts[1:], 0)
    return bool(lines) and all(
        len(part) > 1 and part[end].strip() and normalise(part[end]) in ends[end] for part in lines
    )

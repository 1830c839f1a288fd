"""A text file's lines, in the encodings that editors and spreadsheets write."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from runner.core import limits
from runner.core.errors import UserError

MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # first, since it starts as UTF-16's does
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
CHUNK = 1 << 20
UNDECODED = re.compile(r"[\x00\udc80-\udcff]")
# In a file that is read as UTF-8. Western text has no long run of accents, nor one inside a word
# that Windows-1252 shows as a sign; and a file with some true UTF-8 is a mix of two encodings.
NOT_WESTERN = re.compile(
    r"[\udcc0-\udcff]{4}|[a-z][\udc82-\udc84\udc86-\udc8e\udcb3\udcb9][a-z]"
    r"|[\x00\udc81\udc8d\udc8f\udc90\udc9d]|[\x80-\u06ff\u2000-\ud7ff]"
)


def find_encoding(path: Path, given: str | None) -> tuple[str, list[str]]:
    """With a note, if it had to be assumed."""
    with path.open("rb") as file:
        start = file.read(4096)
    encoding = next((name for mark, name in MARKS.items() if start.startswith(mark)), given)
    if encoding is None and start.count(0) > len(start) / 8:
        encoding = "utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"
    line = _first_line_with(UNDECODED, path, encoding or "utf-8")
    if line is None:
        return encoding or "utf-8", []
    if encoding is None and (odd := _first_line_with(NOT_WESTERN, path, "utf-8")) is None:
        return "cp1252", [f"{path} is not UTF-8, so it is read as Windows-1252 (data.encoding)."]
    where = f"line {line}" if encoding or odd == line else f"line {line} (and see line {odd})"
    raise UserError(
        f"{path}, {where} is not {encoding or 'UTF-8 or Windows-1252'} text. Save the whole file "
        "as UTF-8 without NUL characters, or name its encoding, such as data.encoding=cp1251."
    )


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Each with its line break, as a plain newline."""
    with path.open(encoding=encoding) as file:
        next_line = partial(file.readline, limits.ROW_CHARACTERS + 2)
        for number, line in enumerate(iter(next_line, ""), 1):
            if len(line) > limits.ROW_CHARACTERS + 1:
                raise limits.too_long(f"{path}, line {number}")
            yield line.removeprefix("\ufeff")  # joined files have a mark at each seam


def read_text(path: Path, given: str | None) -> tuple[str, list[str]]:
    encoding, notes = find_encoding(path, given)
    return path.read_text(encoding).removeprefix("\ufeff"), notes


def _first_line_with(pattern: re.Pattern[str], path: Path, encoding: str) -> int | None:
    line = 1
    try:
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            for chunk in iter(partial(file.read, CHUNK), ""):
                if found := pattern.search(chunk):
                    return line + chunk.count("\n", 0, found.start())
                line += chunk.count("\n")
    except UnicodeError:  # UTF-16 cannot escape all that is wrong with it
        return path.read_text(encoding, errors="replace").partition("\ufffd")[0].count("\n") + 1
    return None

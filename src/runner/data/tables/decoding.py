"""Reads a text file's lines, in the encodings that editors and spreadsheets write."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.core import limits
from runner.core.errors import UserError

WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
CHUNK_CHARACTERS = 2**20  # so that a large corpus is never in memory whole
UTF8_LETTER = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]")
ADVICE = "Save the whole file as UTF-8, or name its encoding, such as data.encoding=cp1251."


def find_encoding(path: Path, given: str | None) -> tuple[str, list[str]]:
    """Returns the encoding, and a note if it had to be assumed."""
    from charset_normalizer import from_bytes

    if given:
        return given, []
    with path.open("rb") as file:
        start = file.read(4096)
    is_wide = start.count(0) > len(start) / 8
    # The library goes by how natural a text looks, and so can take short UTF-8 for another.
    with suppress(UnicodeError), path.open(encoding="utf-8") as text:
        if not is_wide:
            while text.read(CHUNK_CHARACTERS):
                pass
            return "utf-8", []
    content = path.read_bytes()
    # Without a list of candidates, French would be read as Windows-1250.
    candidates = WIDE if is_wide else [*WIDE, "cp1252"]
    found = from_bytes(content, cp_isolation=candidates, threshold=10 if is_wide else 0.2).best()
    # Files that were joined may be partly UTF-8, which Windows-1252 would garble.
    if found is None or (found.encoding == "cp1252" and UTF8_LETTER.search(content)):
        raise UserError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. {ADVICE}")
    note = f"{path} is not UTF-8, so it is read as Windows-1252 (data.encoding)."
    return found.encoding, [note] * (found.encoding == "cp1252")


def read_lines(path: Path, encoding: str, *, are_rows: bool = True) -> Iterator[str]:
    """Yields each line with a plain newline. `are_rows` applies the limit on a row's length."""
    try:
        with path.open(encoding=encoding) as file:
            for number, line in enumerate(file, 1):
                if are_rows and len(line) > limits.ROW_CHARACTERS + 1:
                    raise limits.too_long(f"{path}, line {number}")
                yield line.removeprefix("\ufeff")  # joined files have a mark at each seam
    except UnicodeError:
        raise UserError(f"{path} is not {encoding} text. {ADVICE}") from None

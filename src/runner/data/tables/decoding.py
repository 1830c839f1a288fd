"""Reads a text file's lines, in the encodings that editors write. The file may be compressed."""

import bz2
import gzip
import lzma
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from runner.core import limits
from runner.core.errors import UserError

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
CHUNK_CHARACTERS = 2**20  # so that a large corpus is never in memory whole
# What Windows-1252 text seldom spells: an accented letter, a quote, or two of UTF-8's characters.
UTF8_LETTER = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]|(?:[\xc4-\xef][\x80-\xbf]+){2}")
ADVICE = "Save the whole file as UTF-8, or name its encoding, such as data.encoding=cp1251."


def unpacked_name(path: Path) -> Path:
    """Returns corpus.jsonl for corpus.jsonl.gz."""
    return path.with_suffix("") if path.suffix.lower() in OPENERS else path


def suffix_of(path: Path) -> str:
    return unpacked_name(path).suffix.lower()


def find_encoding(path: Path, given: str | None) -> tuple[str, list[str]]:
    """Returns the encoding, and a note if it had to be assumed."""
    from charset_normalizer import from_bytes

    if given:
        return given, []
    with _opened(path) as file:
        start = file.read(4096)
    is_wide = start.count(0) > len(start) / 8
    # The library goes by how natural a text looks, and so can take short UTF-8 for another.
    with suppress(UnicodeError), _opened(path, "utf-8") as text:
        if not is_wide:
            for _ in _within_limit(iter(partial(text.read, CHUNK_CHARACTERS), ""), path):
                pass
            return "utf-8", []
    content = _read_bytes(path)
    # Files that were joined may be partly UTF-8, which Windows-1252 would garble.
    if not is_wide and UTF8_LETTER.search(content):
        raise _undecodable(path, "utf-8")
    # Without a list of candidates, French would be read as Windows-1250.
    candidates = WIDE if is_wide else [*WIDE, "cp1252"]
    found = from_bytes(content, cp_isolation=candidates, threshold=10 if is_wide else 0.2).best()
    if found is None:
        raise UserError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. {ADVICE}")
    note = f"{path} is not UTF-8, so it is read as Windows-1252 (data.encoding)."
    return found.encoding, [note] * (found.encoding == "cp1252")


def read_lines(path: Path, encoding: str, *, are_rows: bool = True) -> Iterator[str]:
    """Yields each line with a plain newline. `are_rows` applies the limit on a row's length."""
    longest = limits.ROW_CHARACTERS + 2 if are_rows else min(_most_unpacked(path) + 1, 2**62)
    try:
        with _opened(path, encoding) as file:
            lines = _within_limit(iter(partial(file.readline, longest), ""), path)
            for number, line in enumerate(lines, 1):
                if are_rows and len(line) == longest:
                    raise limits.too_long(f"{path}, line {number}")
                yield line.removeprefix("\ufeff")  # joined files have a mark at each seam
    except UnicodeError:
        raise _undecodable(path, encoding) from None


@contextmanager
def _opened(path: Path, encoding: str | None = None) -> Iterator[Any]:
    """Opens it for bytes, unless an encoding is given."""
    opener = OPENERS.get(path.suffix.lower(), open)
    try:
        with opener(path, "rt" if encoding else "rb", encoding=encoding) as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError):
        raise UserError(
            f"{path} is damaged, or is not a {path.suffix} file. Fetch it again, or rename it."
        ) from None


def _most_unpacked(path: Path) -> Any:
    if path.suffix.lower() not in OPENERS:
        return math.inf
    return max(limits.UNPACKED_RATIO * path.stat().st_size, limits.UNPACKED_ANYWAY)


def _within_limit(parts: Iterator[Any], path: Path) -> Iterator[Any]:
    room = _most_unpacked(path)
    for part in parts:
        if (room := room - len(part)) < 0:
            raise limits.unpacks_too_far(path)
        yield part


def _read_bytes(path: Path) -> bytes:
    with _opened(path) as file:
        return b"".join(_within_limit(iter(partial(file.read, CHUNK_CHARACTERS), b""), path))


def _undecodable(path: Path, encoding: str) -> UserError:
    before = _read_bytes(path).decode(encoding, "replace").partition("\ufffd")[0]
    line, name = before.count("\n") + 1, "UTF-8" if encoding == "utf-8" else encoding
    return UserError(f"{path}, line {line} is not {name} text. Correct that line. {ADVICE}")

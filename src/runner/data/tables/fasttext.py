"""fastText's format: a text on each line, with its label marked as `__label__NAME`."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from runner.data.labels import FASTTEXT_MARK
from runner.data.tables.decoding import read_lines
from runner.data.tables.table import Place, Rows, Table

# Some files put a comma after the label, with spaces around it.
LABEL = re.compile(rf"(?<!\S){FASTTEXT_MARK}([^\s,;|]+)(?:[^\S\t]+|$)(?:, )?")
SAMPLED_LINES = 200


def is_fasttext(lines: Iterable[str]) -> bool:
    """Whether the file is in fastText's format, and not a table with marked label cells."""
    head = list(islice(filter(str.strip, lines), SAMPLED_LINES))
    marked = [bool(LABEL.search(line)) and f"\t{FASTTEXT_MARK}" not in line for line in head]
    return bool(head) and marked[0] and 2 * sum(marked) > len(head)


def read(path: Path, encoding: str, notes: list[str]) -> Table:
    def rows() -> Rows:
        for number, line in enumerate(read_lines(path, encoding), 1):
            if line.strip():
                line = line.strip()
                labels = list(dict.fromkeys(LABEL.findall(line)))
                label = labels if len(labels) > 1 else "".join(labels)
                yield Place(f"{path}, line", number), {"text": LABEL.sub("", line), "label": label}

    return Table(str(path), ["text", "label"], rows, [*notes, f"{path} is in fastText's format."])

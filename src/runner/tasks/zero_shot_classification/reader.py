"""Reads `data.classes` and `data.hypothesis`."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.labels import normalise
from runner.data.tables import suffix_of
from runner.data.tables.decoding import find_encoding, read_lines
from runner.data.text import check_text
from runner.plugins import Checkpoint
from runner.tasks.zero_shot_classification.hypotheses import (
    DEFAULT_TEMPLATE,
    PLACEHOLDER,
    Hypotheses,
)

Entry = tuple[str, str | None]  # a name and its description

MOST_CLASSES = 1000
NAME_HEADINGS = {"name", "class", "label", "category", "class name", "class_name", "intent"}
NAME_HEADINGS |= {"names", "classes", "labels", "categories", "topic"}
DESCRIPTION_HEADINGS = {"description", "definition", "meaning", "descriptions"}
KNOWN_HEADINGS = DESCRIPTION_HEADINGS | {"id", "index", "number", "code"}
TITLE_LINES = 5  # that may come before a header
# What may part a name from its description, in the order in which they are tried.
SEPARATORS = ("\t", "|", ":", " - ", ";", ",")
DELIMITERS = [mark for mark in SEPARATORS if len(mark) == 1]
BULLET = re.compile(r"^(?:[-*\N{BULLET}]|\d+[.)]) +")
EXAMPLE = "'data.classes=[billing,delivery]'"


def read_hypotheses(data: DataConfig, checkpoint: Checkpoint) -> Hypotheses:
    """A model that a job saved brings its own, unless the settings give others."""
    folder = checkpoint.folder
    saved = Hypotheses.load(folder) if (folder / Hypotheses.file_name).exists() else None
    template = data.hypothesis or (saved.hypothesis if saved else DEFAULT_TEMPLATE)
    if template.count(PLACEHOLDER) != 1:
        raise UserError(
            f"data.hypothesis needs one {PLACEHOLDER} where the class goes, as in "
            f"""'data.hypothesis="This text is about {PLACEHOLDER}."'."""
        )
    if data.classes is None and saved:
        return saved.model_copy(update={"hypothesis": template})
    return Hypotheses(classes=read_classes(data), hypothesis=template, folder=folder)


def read_classes(data: DataConfig) -> dict[str, str | None]:
    """Returns each name with its description."""
    source, entries = "data.classes", list[Entry]()
    match data.classes:
        case None:
            raise UserError(f"A zero-shot classifier needs its classes. Say {EXAMPLE}, or a file.")
        case Path() as file:
            source, entries = str(file), _read_file(file, data)
        case dict() as described:
            entries = list(described.items())
        case names:
            entries = [(name, None) for name in names]
    if not 2 <= len(entries) <= MOST_CLASSES:
        raise UserError(
            f"{source} has {len(entries)} class(es). Give from 2 to {MOST_CLASSES:,}: one on each "
            f"line of a file, or as {EXAMPLE}."
        )
    classes: dict[str, str | None] = {}
    seen = set()
    for name, description in entries:
        check_text(f"{name} {description}", source)
        if not (key := normalise(name)):
            raise UserError(f"{source} has a class with no name. Name it, or remove it.")
        if key in seen:
            raise UserError(f"{source} has the class {name!r} twice. Remove one.")
        seen.add(key)
        classes[_tidy(name)] = _tidy(description or "") or None
    _refuse_meaningless(classes, source)
    return classes


def _refuse_meaningless(classes: dict[str, str | None], source: str) -> None:
    names_by_words: dict[str | None, str] = {}
    for name, description in classes.items():
        if not any(map(str.isalpha, description or name)):
            raise UserError(
                f"The class {name!r} in {source} has no word that a model could understand. "
                f"Describe it, as in the line '{name}: a complaint'."
            )
        if (other := names_by_words.setdefault(normalise(description or name), name)) != name:
            raise UserError(
                f"The classes {other!r} and {name!r} in {source} have the same description. "
                "Describe what tells them apart."
            )


def _tidy(text: str) -> str:
    return " ".join(text.split())


def _read_file(file: Path, data: DataConfig) -> list[Entry]:
    if suffix_of(file) in (".xlsx", ".parquet", ".jsonl"):
        raise UserError(f"Cannot read classes from {file}. Save it as text, CSV or JSON.")
    encoding, _ = find_encoding(file, data.encoding)
    lines = list(read_lines(file, encoding))
    if suffix_of(file) == ".json":
        return _from_json("".join(lines), file)
    lines = [BULLET.sub("", line.strip(" \n")) for line in lines]
    lines = [line for line in lines if line.strip('\t;,| "') and not line.startswith(("#", "sep="))]
    for place, line in enumerate(lines[:TITLE_LINES]):
        for delimiter in DELIMITERS:  # a tab is first, so a lone heading splits no name at a comma
            headings = [normalise(cell) or "" for cell in next(_rows([line], delimiter))]
            if _is_header(headings, file, is_first=place == 0):
                return _from_table(headings, _rows(lines[place + 1 :], delimiter), delimiter)
    separator = _separator(lines, file)
    return [_split(line, separator) for line in lines]


def _rows(lines: Sequence[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader((f"{line}\n" for line in lines), delimiter=delimiter)


def _is_header(headings: Sequence[str], file: Path, *, is_first: bool) -> bool:
    """Below the first line, a lone word such as `label` may well be a class."""
    others = set(headings) - NAME_HEADINGS - {""}
    if not NAME_HEADINGS.intersection(headings):
        return False
    if is_first and others and not others & KNOWN_HEADINGS and suffix_of(file) in (".csv", ".tsv"):
        raise UserError(
            f"Cannot tell what the column {min(others)!r:.40} of {file} holds. Name it "
            "description, or remove it."
        )
    return bool(others & KNOWN_HEADINGS) or (is_first and not others)


def _from_table(headings: Sequence[str], rows: Iterable[list[str]], delimiter: str) -> list[Entry]:
    """A description in the last column may hold the delimiter without quotes."""
    last, entries = len(headings) - 1, list[Entry]()
    name, *further_names = (place for place, one in enumerate(headings) if one in NAME_HEADINGS)
    described = [place for place, one in enumerate(headings) if one in DESCRIPTION_HEADINGS]
    described += further_names  # as in `label,name`, where the label is a number
    for row in rows:
        cells = dict(enumerate(row)) | {last: delimiter.join(row[last:]).rstrip(delimiter)}
        entries.append((cells.get(name, ""), cells.get(described[0]) if described else None))
    return entries


def _separator(lines: Sequence[str], file: Path) -> str:
    """Returns the mark that comes first in most lines, since a description may have any."""
    firsts = [_first_separator(line) for line in lines]
    separator = max(SEPARATORS, key=firsts.count)
    is_prose = separator == "," and suffix_of(file) != ".csv" and ", " in "".join(lines)
    if is_prose and not all(firsts):
        line = lines[firsts.index(separator)]
        raise UserError(
            f"{file} has the line {line!r:.80}, which may be one name or a name with its "
            "description. Put a colon after each name."
        )
    return separator


def _first_separator(line: str) -> str | None:
    unquoted = re.sub(r'"[^"]*"', "", line)
    # A code such as LOC:city is one name.
    marks = [mark for mark in SEPARATORS if mark in unquoted and not _is_a_code(unquoted, mark)]
    sure = [mark for mark in marks if mark in ("\t", ":") and "," not in unquoted[-1:]]
    first = min(marks, key=unquoted.index, default=None)
    is_comma_in_name = sure and first == "," and ", " in unquoted.partition(sure[0])[0]
    return sure[0] if is_comma_in_name else first


def _is_a_code(line: str, mark: str) -> bool:
    return mark == ":" and bool(re.fullmatch(r"\S+:\S+", line))


def _split(line: str, separator: str) -> Entry:
    if line.startswith('"') and len(separator) == 1:
        name, *cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        return name, separator.join(cells).strip(separator) or None
    name, _, description = line.partition(separator)
    description = description.strip().rstrip(separator)
    if description.startswith('"') and description.endswith('"'):
        description = description[1:-1].replace('""', '"')
    return name, description or None


def _from_json(text: str, file: Path) -> list[Entry]:
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not JSON: {error}. Correct it.") from error
    if isinstance(values, list) and all(isinstance(name, str) for name in values):
        return [(name, None) for name in values]
    if isinstance(values, dict) and all(isinstance(text, str | None) for text in values.values()):
        return list(values.items())
    raise UserError(f"{file} should be a list of names, or an object of each name's description.")

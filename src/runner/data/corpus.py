"""Running text and chats for a language model, split so that nothing scored is calibrated on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from runner.config import DataConfig
from runner.data.chats import Messages, read_contents
from runner.data.sampling import hold_out
from runner.data.sources import open_source
from runner.data.tables import Table
from runner.errors import UserError
from runner.events import Reporter

# Shorter lines, such as headings, repeat without the text being a copy.
TELLING_LINE_LENGTH = 60


@dataclass(frozen=True)
class Document:
    content: str | Messages
    place: str
    is_passage: bool = False  # a part of a text file, which joins the next with nothing between

    def identities(self) -> set[str]:
        """Two documents that share one hold the same text, but for case and spacing."""
        whole = str(self.content)
        lines = whole.splitlines() if self.is_passage else []
        parts = [whole, *(line for line in lines if len(line) >= TELLING_LINE_LENGTH)]
        return {" ".join(part.casefold().split()) for part in parts}


@dataclass(frozen=True)
class Corpus:
    name: str
    train: list[Document]
    evaluation: list[Document]


def read_corpus(data: DataConfig, passage_length: int, seed: int, reporter: Reporter) -> Corpus:
    """`passage_length` is about how many characters of a text file make one document."""
    source = open_source(data, prose=True)
    train, evaluation = (
        [document for table in tables for document in _documents(table, data, passage_length)]
        for tables in (source.train, source.evaluation)
    )
    if source.eval_split is None:
        train, evaluation = _hold_out(train, data.eval_fraction, seed)
    if not evaluation:
        raise UserError(f"{source.name} has too little text to evaluate on. Add more.")
    held_out = {identity for document in evaluation for identity in document.identities()}
    unseen = [document for document in train if held_out.isdisjoint(document.identities())]
    split = f"the {source.eval_split} split" if source.eval_split else "held out"
    reporter.note(
        f"Read {source.name}: {len(unseen)} rows for calibration, {len(evaluation)} for "
        f"evaluation ({split})."
    )
    # A corpus repeats its headings, which are too short to calibrate on anyway.
    copies = set(map(id, train)) - set(map(id, unseen))
    long = [
        row for row in train if id(row) in copies and len(str(row.content)) >= TELLING_LINE_LENGTH
    ]
    if long:
        reporter.warn(
            f"{len(long)} training rows have text that is also evaluation text. They are left out "
            f"of calibration. The first: {long[0].place}."
        )
    reporter.environment(data=source.name)
    return Corpus(source.name, unseen, evaluation)


def _documents(table: Table, data: DataConfig, passage_length: int) -> Iterator[Document]:
    if not table.is_prose:
        yield from (Document(content, place) for place, content in read_contents(table, data))
        return
    line = 1
    for passage in passages(table.rows[0][1]["text"], passage_length):
        yield Document(passage, f"{table.source}, line {line}", is_passage=True)
        line += passage.count("\n")


def passages(text: str, length: int) -> Iterator[str]:
    """They join to `text`. Each ends after blank lines, or once it has `length` characters."""
    # A very long line comes in pieces, which end in a space where it has any.
    piece = re.compile(rf"[^\n]{{0,{2 * length}}}(?:\n|\Z)|[^\n]{{0,{length}}} |[^\n]{{{length}}}")
    passage, after_blank = "", False
    for line in piece.findall(text):
        if line.strip() and passage.strip() and (after_blank or len(passage) >= length):
            yield passage
            passage = ""
        passage, after_blank = passage + line, not line.strip()
    yield passage


def _hold_out(
    documents: list[Document], fraction: float, seed: int
) -> tuple[list[Document], list[Document]]:
    if documents and documents[0].is_passage:  # its end, so that the scored text runs on
        start = max(len(documents) - max(round(len(documents) * fraction), 1), 1)
        return documents[:start], documents[start:]
    keys = [min(document.identities()) for document in documents]
    held_out = hold_out(dict.fromkeys(keys), fraction, seed)
    return (
        [row for row, key in zip(documents, keys, strict=True) if key not in held_out],
        [row for row, key in zip(documents, keys, strict=True) if key in held_out],
    )

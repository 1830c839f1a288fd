"""Running text and chats for a language model, split so that nothing scored is calibrated on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.keys import COLUMN_KEYS, refuse_keys
from runner.data.sampling import hold_out
from runner.data.sources import open_source
from runner.data.tables import Table
from runner.records.facts import Facts
from runner.tasks.text_generation.chats import Messages, read_contents, text_columns

# Shorter lines, such as headings, repeat without the text being a copy.
TELLING_LINE_LENGTH = 60
MAX_CUT_SHIFT = 1000  # characters by which a split may move, to fall between lines or words


@dataclass(frozen=True)
class Document:
    content: str | Messages
    place: str
    is_passage: bool = False  # a part of a text file, which joins the next with nothing between

    def identities(self) -> set[str]:
        """Returns keys that two documents share if they hold the same text, ignoring case."""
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
    refuse_keys(data, ("label_column", "label_map"), "a language model's text has no labels")
    source = open_source(data, prose=True)
    if all(table.prose for table in source.train + source.evaluation):
        layout_keys = ("delimiter", "quoting", "header_line")
        refuse_keys(data, (*COLUMN_KEYS, *layout_keys), "a .txt file is read as running text")
    if source.eval_split is None and source.train[0].prose:
        train, evaluation = _split_prose(source.train, data.eval_fraction, passage_length)
    else:
        train, evaluation = (
            [document for table in tables for document in _documents(table, data, passage_length)]
            for tables in (source.train, source.evaluation)
        )
        if source.eval_split is None:
            train, evaluation = _hold_out(train, data.eval_fraction, seed)
    if not evaluation:
        raise UserError(f"{source.name} has too little text to evaluate on. Add more.")
    held_out = {identity for document in evaluation for identity in document.identities()}
    unseen, copies = [], []
    for document in train:
        if held_out.isdisjoint(document.identities()):
            unseen.append(document)
        elif len(str(document.content)) >= TELLING_LINE_LENGTH:
            copies.append(document)
    split = f"the {source.eval_split} split" if source.eval_split else "held out"
    reporter.note(
        f"Read {source.name}: {len(unseen)} rows for calibration, {len(evaluation)} for "
        f"evaluation ({split})."
    )
    for note in source.notes():
        reporter.note(note)
    if not (first := (source.train + source.evaluation)[0]).prose:
        used = text_columns(first, data)
        unused = ", ".join(name for name in first.columns if name not in used)
        reporter.note(
            f"Text column: {' + '.join(used)}." + (f" Not used: {unused}." if unused else "")
        )
    if copies:
        reporter.warn(
            f"{len(copies)} training rows have text that is also evaluation text. They are left "
            f"out of calibration. The first: {copies[0].place}.",
            "train_eval_overlap",
        )
    reporter.facts(Facts(data=source.name))
    return Corpus(source.name, unseen, evaluation)


def _documents(table: Table, data: DataConfig, passage_length: int) -> list[Document]:
    if table.prose:
        return _from_prose(table.prose, table.source, 1, passage_length)
    return [Document(content, place) for place, content in read_contents(table, data)]


def _from_prose(text: str, source: str, line: int, passage_length: int) -> list[Document]:
    documents = []
    for passage in filter(str.strip, passages(text, passage_length)):
        documents.append(Document(passage, f"{source}, line {line}", is_passage=True))
        line += passage.count("\n")
    return documents


def _split_prose(
    tables: list[Table], fraction: float, passage_length: int
) -> tuple[list[Document], list[Document]]:
    """Holds out the end of the text for scoring. No calibration setting moves the split."""
    text, source = "".join(table.prose or "" for table in tables), tables[0].source
    end = len(text.rstrip())
    target = round(end * (1 - fraction))
    cuts = (text.find(mark, target, target + MAX_CUT_SHIFT) + 1 for mark in ("\n", " "))
    cut = target and next((cut for cut in cuts if 0 < cut < end), target)
    return (
        _from_prose(text[:cut], source, 1, passage_length),
        _from_prose(text[cut:], source, text.count("\n", 0, cut) + 1, passage_length),
    )


def passages(text: str, length: int) -> Iterator[str]:
    """Splits the text after blank lines, or once a passage has `length` characters."""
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
    keys = [min(document.identities()) for document in documents]
    held_out = hold_out(dict.fromkeys(keys), fraction, seed)
    return (
        [row for row, key in zip(documents, keys, strict=True) if key not in held_out],
        [row for row, key in zip(documents, keys, strict=True) if key in held_out],
    )

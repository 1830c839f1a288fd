"""Reads SQuAD's own JSON, the hub's flat form of it, and plain passages."""

import random
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from runner.config import DataConfig
from runner.core.errors import OtherTaskError, UserError
from runner.core.events import Reporter
from runner.data.columns import choose_columns, find_column
from runner.data.keys import COLUMN_KEYS, NO_COLUMN, refuse_keys
from runner.data.lists import written_list, written_value
from runner.data.numbers import Numbers
from runner.data.requests import Requests, open_texts, pair_requests
from runner.data.retrieval.columns import named, read_number
from runner.data.retrieval.made_up import SENTENCE_END
from runner.data.samples import SAMPLES
from runner.data.sources import MAY_HOLD_LABELS, OwnFormat, open_source
from runner.data.splits import split_rows
from runner.data.tables import Place, Table, read_table
from runner.data.text import cell_text, check_text, identity
from runner.data.words import join_words, split_words

SAMPLE = SAMPLES / "questions"
QUESTION, PASSAGE = ("question", "query"), ("context", "passage", "paragraph", "text")
ANSWERS = ("answers", "answer", "answer_text")
ASKING = ("What", "What", "What", "Which", "Who", "When", "Where", "How many", "How", "Why")


@dataclass(frozen=True)
class Question:
    question: str
    text: str  # the passage
    place: Place
    article: str
    answers: tuple[str, ...] | None = None  # None: it is unlabelled. Empty: it has no answer
    span: tuple[int, int] | None = None  # the characters of an answer that is in the passage
    is_misplaced: bool = False  # an answer's offset does not match its text

    @cached_property
    def identity(self) -> int:
        return identity((self.question, self.text))


def read_questions(
    data: DataConfig, reporter: Reporter, seed: int
) -> tuple[list[Question], list[Question]]:
    refuse_keys(data, ["label_map"], "answers are texts, and not classes")
    names = (*QUESTION, *PASSAGE, *ANSWERS)
    source = open_source(data, names=names, own=OwnFormat(read_table, SAMPLE))
    rows = [
        [one for table in tables for one in _questions(table, data, reporter, seed)]
        for tables in (source.train, source.evaluation)
    ]
    for questions in rows:
        if not any(one.answers for one in questions):  # a test set whose answers are withheld
            questions[:] = [replace(one, answers=None) for one in questions]
    if wrong := [one for questions in rows for one in questions if one.is_misplaced]:
        lost = sum(one.span is None for one in wrong)
        reporter.warn(
            f"{len(wrong)} question(s) have an answer that is not at its answer_start. The first: "
            f"{wrong[0].place}. Scores go by the answer's text. "
            f"Training takes the nearest place with that text, and for {lost} there is none.",
            "answer_offset_wrong",
        )
        reporter.note(f"That question is {wrong[0].question[:60]!r}.")
    train, evaluation = split_rows(source, rows, data, reporter, seed, _by_passage, "questions")
    if all(one.answers is None for one in evaluation):
        source.refuse_labels_apart(data)
    return train, evaluation


def _by_passage(question: Question) -> tuple[str, int]:
    """Keeps a passage's questions on one side of a split, however each copy of it is spaced."""
    return " ".join(question.text.split()), 0


def question_requests(path: Path, data: DataConfig) -> Requests:
    """SQuAD's own JSON gets a row for each question."""
    table = articles = open_texts(path, data, (*QUESTION, *PASSAGE, *ANSWERS))
    if "paragraphs" in table.columns:
        rows = [(place, row | {"context": text}) for place, _, text, row in _nested(articles)]
        columns = list(dict.fromkeys(name for _, row in rows for name in row))
        table = Table(table.source, columns, rows.__iter__, table.notes)
    return pair_requests(table, data, QUESTION, PASSAGE)


def made_up_question(passage: str, generator: random.Random) -> str:
    """Asks for a few words of one of the passage's sentences, by the words around them."""
    words = generator.choice(list(filter(None, map(split_words, SENTENCE_END.split(passage)))))
    gap = generator.randrange(len(words))
    before, after = words[max(gap - 8, 0) : gap], words[gap + generator.randint(1, 3) :][:8]
    return join_words([generator.choice(ASKING), *after, *before]).replace(".", "")[:300] + "?"


def _questions(table: Table, data: DataConfig, reporter: Reporter, seed: int) -> Iterator[Question]:
    labelled = data.label_column != NO_COLUMN
    if "paragraphs" in table.columns:
        refuse_keys(data, COLUMN_KEYS, f"{table.source} is in SQuAD's own form")
        for place, article, passage, row in _nested(table):
            yield _question(row.get("question"), passage, place, article, row, "answers" * labelled)
        return
    asked = find_column(table, data, "text_column") or named(table, QUESTION)
    passage = find_column(table, data, "text_pair_column") or named(table, PASSAGE)
    if asked and passage and asked != passage:
        answers = find_column(table, data, "label_column") or named(table, ANSWERS) or ""
        title = named(table, ("title",)) or ""
        used = (asked, passage, answers, title, "answer_start", "is_impossible")
        if labelled and not answers:
            _refuse_unknown_answers(table, passage, used)
        table.note_unused(used)
        reporter.note(
            f"In {table.source}, the question column is {asked}, and the context column is "
            f"{passage}. Answer column: {answers * labelled or 'none'}."
        )
        for place, row in table.rows():
            article = cell_text(row.get(title), place)
            yield _question(
                row.get(asked), row.get(passage), place, article, row, answers * labelled
            )
        return
    chosen, generator = choose_columns(table, data), random.Random(seed)
    if chosen.labels:
        raise OtherTaskError(
            "text_classification",
            f"{table.source} has labels, and no columns named question and context.",
            "To use just its texts, say data.label_column=none.",
        )
    refuse_keys(data, ["text_pair_column"], f"{table.source} has no column of questions")
    table.note_unused(chosen.texts[:1])
    reporter.note(f"{table.source} has no questions, so two are made up for each of its texts.")
    for place, row in table.rows():
        if text := cell_text(row.get(chosen.texts[0]), place):
            for asked in dict.fromkeys(made_up_question(text, generator) for _ in range(2)):
                yield Question(asked, text, place, text)


def _refuse_unknown_answers(table: Table, passage: str, used: Collection[str]) -> None:
    """A column may hold the answers if its name says so, or if its cells are in the passages."""
    passages = table.sample(passage)
    for name in (name for name in table.columns if name not in used):
        cells = table.sample(name)
        quoted = sum(cell in text for cell, text in zip(cells, passages, strict=True) if cell)
        is_structured = any("answer_start" in cell for cell in cells)
        if MAY_HOLD_LABELS.search(name.lower()) or is_structured or 2 * quoted > len(cells):
            raise UserError(
                f"The column {name!r} of {table.source} may hold the answers. Say "
                f"'data.label_column={name}' if it does, or data.label_column={NO_COLUMN}."
            )


def _nested(table: Table) -> Iterator[tuple[Place, str, Any, dict[str, Any]]]:
    for place, article in table.rows():
        try:
            found = [
                (one["context"], {**row}) for one in article["paragraphs"] for row in one["qas"]
            ]
        except (KeyError, TypeError):
            raise UserError(
                f"{table.source}, article {place.number} is not in SQuAD's form. Each of its "
                "paragraphs needs a context and a list of qas."
            ) from None
        for number, (passage, row) in enumerate(found, 1):
            own = Place(f"{table.source}, article {place.number}, question", number)
            yield own, str(place), passage, row


def _question(
    asked: Any, passage: Any, place: Place, article: str, row: dict[str, Any], column: str
) -> Question:
    if not (cell_text(asked, place) and cell_text(passage, place)):
        raise UserError(f"{place} lacks its question or its context. Complete it, or remove it.")
    check_text(text := str(passage), place)  # not stripped, since the offsets count from its start
    question = Question(cell_text(asked, place), text, place, article or text)
    if row.get("is_impossible") is True and column:
        return replace(question, answers=())
    if row.get(column) is None:
        return question
    cell = row[column]
    if isinstance(cell, str) and cell not in text:  # an answer may itself be in brackets
        cell = _written_answers(cell, place)
    answers = list(_answers(cell, row.get("answer_start"), place))
    spans = [_locate(answer, start, text) for answer, start in answers]
    return replace(
        question,
        answers=tuple(answer for answer, _ in answers),
        span=next(filter(None, spans), None),
        is_misplaced=any(
            span is None or start not in (None, span[0])
            for span, (_, start) in zip(spans, answers, strict=True)
        ),
    )


def _written_answers(cell: str, place: Place) -> Any:
    """In a CSV, a cell may spell a list of answers, or their texts and offsets."""
    if not re.match(r"\s*\[?\{[\"']", cell):
        answers = written_list(cell, place)
        return cell if answers is None else answers
    if (answers := written_value(cell.strip())) is None:
        raise _unreadable(place)
    return answers


def _unreadable(place: Place) -> UserError:
    return UserError(
        f"The answers in {place} cannot be read. Write them as JSON: "
        '{"text": ["..."], "answer_start": [0]}.'
    )


def _answers(cell: Any, start: Any, place: Place) -> Iterator[tuple[str, int | None]]:
    pairs: Sequence[tuple[Any, Any]]
    try:
        if isinstance(cell, dict):
            texts, starts = cell["text"], cell.get("answer_start")
            is_list = isinstance(texts, list)
            pairs = (
                list(zip(texts, starts or [None] * len(texts), strict=True))
                if is_list
                else [(texts, starts)]
            )
        elif isinstance(cell, list):
            pairs = [
                (a["text"], a.get("answer_start")) if isinstance(a, dict) else (a, None)
                for a in cell
            ]
        else:
            pairs = [(cell, next(iter(written_list(start, place) or [start])))]
    except (KeyError, TypeError, ValueError):
        raise _unreadable(place) from None
    for text, offset in pairs:
        if cell_text(text, place):
            number = read_number(offset, place, Numbers("answer_start"))
            yield str(text), None if number is None else int(number)


def _locate(answer: str, start: int | None, passage: str) -> tuple[int, int] | None:
    if start is None or start < 0 or not passage.startswith(answer, start):
        places = (match.start() for match in re.finditer(re.escape(answer), passage))
        start = min(places, key=lambda place: abs(place - (start or 0)), default=None)
    return None if start is None else (start, start + len(answer))

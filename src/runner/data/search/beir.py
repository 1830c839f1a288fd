"""Reads BEIR's layout: a corpus, queries, and which documents are relevant to each."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.sampling import hold_out
from runner.data.search import columns
from runner.data.search.collection import Collection, Document, Query
from runner.data.search.columns import named, read_number
from runner.data.sources import COMPANIONS, EVAL_NAMES, TRAIN_NAMES, by_split, choose_splits
from runner.data.tables import SUFFIXES, Layout, Place, Table, read_table
from runner.data.text import cell_text, identity

Judgements = dict[str, dict[str, float]]  # by the query's id, and then the document's


def find_file(folder: Path, stem: str) -> Path | None:
    files = [file for file in _tables_in(folder) if file.stem.lower() == stem]
    if files[1:]:
        raise UserError(f"{files[0]} and {files[1]} are both the {stem}. Keep one in the folder.")
    return files[0] if files else None


def is_beir(path: Path) -> bool:
    has_corpus = path.is_dir() and find_file(path, "corpus")
    return bool(has_corpus and (find_file(path, "queries") or _qrels_files(path)))


def read_beir(folder: Path, data: DataConfig, reporter: Reporter, seed: int) -> Collection:
    corpus_file, queries_file = find_file(folder, "corpus"), find_file(folder, "queries")
    if not (corpus_file and queries_file):
        raise UserError(f"{folder} has judgements but no queries. Add queries.jsonl.")
    layout = Layout(data.encoding, names=columns.ALL_NAMES)
    texts = _read_queries(read_table(queries_file, layout))
    training, judgements = _read_splits(folder, data, layout, reporter, seed)
    for query in {*training, *judgements} - {*texts}:
        raise UserError(
            f"The judgements in {folder} name the query {query!r}, which {queries_file.name} "
            "lacks or has no text for. Add it, or remove its judgements."
        )
    judged = {document for gains in judgements.values() for document in gains}
    table = read_table(corpus_file, layout)
    documents = _read_corpus(table, judged, data.max_corpus, reporter, seed)
    places = {document.id: index for index, document in enumerate(documents)}
    absent = sorted(judged - {*places})
    if absent and len(absent) == len(judged):
        raise UserError(
            f"No judged document, such as {absent[0]!r}, is in {corpus_file}, whose ids are like "
            f"{documents[0].id!r}. Use the same ids in both, with the query's first."
        )
    if absent:
        reporter.warn(
            f"{len(absent)} judged document(s) are not in {corpus_file}, such as {absent[0]!r}. "
            "They count as never found, which lowers both models' scores.",
            "judged_documents_missing",
        )
    indices = places | {document: -2 - number for number, document in enumerate(absent)}
    queries = [
        Query(texts[query], {indices[document]: gain for document, gain in gains.items()})
        for query, gains in judgements.items()
    ]
    if judgements and (unused := len({*texts} - {*judgements, *training})):
        reporter.note(f"{unused} queries are not used, since these splits do not judge them.")
    queries = queries or [Query(text) for text in texts.values()]
    return Collection(str(folder), documents, queries, [Query(texts[one]) for one in training])


def _tables_in(folder: Path) -> list[Path]:
    files = (file for file in sorted(folder.iterdir()) if file.suffix.lower() in SUFFIXES)
    return [file for file in files if file.is_file() and not COMPANIONS.fullmatch(file.name)]


def _qrels_files(folder: Path) -> dict[str, Path]:
    inner = (one for one in folder.iterdir() if one.is_dir() and one.name.lower() == "qrels")
    files = [file for file in _tables_in(folder) if "qrels" in file.stem.lower()]
    files += [file for one in inner for file in _tables_in(one)]
    splits = by_split({file.stem: file for file in files})
    if len(splits) < len(files):
        raise UserError(f"{folder} has the same split's judgements in two files. Keep one.")
    is_unnamed = len(splits) == 1 and not {*splits} & {*TRAIN_NAMES, *EVAL_NAMES}
    return {"test": files[0]} if is_unnamed else splits


def _read_splits(
    folder: Path, data: DataConfig, layout: Layout, reporter: Reporter, seed: int
) -> tuple[Judgements, Judgements]:
    """Returns the judgements of the training queries, and of the evaluation queries."""
    files = _qrels_files(folder)
    train, evaluation = choose_splits(str(folder), files, data)
    read = {split: _read_judgements(read_table(file, layout)) for split, file in files.items()}
    training, judgements = read.get(train or "", {}), read.get(evaluation or "", {})
    if training and not judgements:
        chosen = hold_out(dict.fromkeys(training, 0), data.eval_fraction, seed) or {*training}
        judgements = {query: gains for query, gains in training.items() if query in chosen}
    if judgements:
        reporter.note(f"The judgements are those of {files[evaluation or str(train)]}.")
    others = {*judgements}.union(*(read[split] for split in files if split != train))
    return {query: gains for query, gains in training.items() if query not in others}, judgements


def _read_judgements(table: Table) -> Judgements:
    judgements: Judgements = defaultdict(dict)
    for place, query, document, cell in _judgement_rows(table):
        if not (query and document) or (gain := read_number(cell, place)) is None:
            raise UserError(f"{place} lacks a query id, a document id or a relevance. Complete it.")
        gain = max(gain, 0)
        if judgements[query].setdefault(document, gain) != gain:
            raise UserError(f"{place} judges {document!r} again, and differently. Keep one line.")
    if not any(gain for gains in judgements.values() for gain in gains.values()):
        raise UserError(f"{table.source} judges no document to be relevant. Give those a 1.")
    return dict(judgements)


def _judgement_rows(table: Table) -> Iterator[tuple[Place, str, str, str]]:
    query, document = named(table, columns.QUERY_ID), named(table, columns.DOCUMENT_ID)
    relevance = named(table, columns.RELEVANCE)
    if query and document:
        for place, row in table.rows():
            ids = cell_text(row.get(query), place), cell_text(row.get(document), place)
            yield place, *ids, cell_text(row.get(relevance), place) if relevance else "1"
        return
    # With no header they are BEIR's three columns, or TREC's four, whose second is unused.
    whole = replace(Layout(), header_line=0)
    for place, row in read_table(Path(table.source), whole).rows():
        cells = [cell_text(cell, place) for cell in row.values()]
        cells = cells[0].split() if len(cells) == 1 else cells
        if len(cells) not in (3, 4):
            raise UserError(
                f"{place} is not a judgement. Give the columns query-id, corpus-id and score."
            )
        yield place, cells[0], cells[-2], cells[-1]


def _id_and_text(table: Table, ids: Sequence[str], texts: Sequence[str]) -> tuple[str, str]:
    if not table.has_header and len(table.columns) == 2:  # as MS MARCO has them
        return table.columns[0], table.columns[1]
    key, text = named(table, (*columns.ID, *ids)), named(table, texts)
    if not (key and text):
        raise UserError(
            f"{table.source} needs the columns _id and text. It has "
            f"{', '.join(repr(name[:40]) for name in table.columns)}."
        )
    return key, text


def _read_queries(table: Table) -> dict[str, str]:
    key, column = _id_and_text(table, columns.QUERY_ID, ("text", *columns.QUERY))
    texts: dict[str, str] = {}
    for place, row in table.rows():
        name, text = cell_text(row.get(key), place), cell_text(row.get(column), place)
        if text and (not name or texts.setdefault(name, text) != text):
            raise _bad_id(place, name)
    return texts


def _read_corpus(
    table: Table, judged: set[str], limit: int, reporter: Reporter, seed: int
) -> list[Document]:
    """Keeps every judged document, and as many others, drawn evenly, as the limit allows."""
    key, body = _id_and_text(table, columns.DOCUMENT_ID, columns.BODY)
    title, generator = named(table, columns.TITLE), random.Random(seed)
    kept, others, seen, passed = list[Document](), list[Document](), dict[str, int](), 0
    for place, row in table.rows():
        document = Document.of(
            *(cell_text(row.get(one or ""), place) for one in (title, body, key))
        )
        content = identity((document.text,))
        if document.id in seen or not document.id:
            if seen.get(document.id) == content or not (document.id or document.text):
                continue
            raise _bad_id(place, document.id)
        seen[document.id] = content
        if document.id in judged:
            kept.append(document)
            continue
        passed += 1
        if len(others) < limit:
            others.append(document)
        elif (slot := generator.randrange(passed)) < limit:
            others[slot] = document
    if len(seen) > limit:
        others = generator.sample(others, max(limit - len(kept), 0))
        reporter.warn(
            f"{table.source} has {len(seen):,} documents, more than data.max_corpus. The "
            f"{len(kept):,} judged ones and a sample of {len(others):,} others are searched, so "
            "both models score higher than they would on the whole corpus.",
            "corpus_sampled",
        )
    return sorted(kept + others, key=lambda document: document.id, reverse=True)


def _bad_id(place: Place, name: str) -> UserError:
    problem = f"repeats the id {name!r} with another text" if name else "has no id"
    return UserError(f"{place} {problem}. Give each row an id of its own.")

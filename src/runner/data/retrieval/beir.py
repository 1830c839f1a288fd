"""Reads BEIR's layout or MS MARCO's: a corpus, queries, and the documents relevant to each."""

import random
from collections.abc import Collection as Many
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.columns import find_column
from runner.data.keys import NO_COLUMN, refuse_keys, refuse_unused_format_keys
from runner.data.retrieval import columns, text_files
from runner.data.retrieval.collection import Collection, Document, Query
from runner.data.retrieval.columns import named
from runner.data.retrieval.folder import SearchFiles
from runner.data.retrieval.judgements import Judgements, read_judgements
from runner.data.sampling import hold_out
from runner.data.sources import choose_splits, layout_of
from runner.data.tables import Place, Table, read_table
from runner.data.text import cell_text, identity

Placed = tuple[Place, Document]


class BeirReader:
    def __init__(self, files: SearchFiles, data: DataConfig, reporter: Reporter, seed: int) -> None:
        self._files, self._data, self._reporter, self._seed = files, data, reporter, seed
        self._layout = replace(layout_of(data, columns.ALL_NAMES), needs_known_name=True)
        self._notes: list[str] = []

    def read(self, cut: text_files.Cut) -> Collection:
        files, data = self._files, self._data
        refuse_keys(data, ["text_pair_column"], "the corpus and the queries are separate files")
        if not files.qrels:
            refuse_keys(data, ["label_column"], f"{files.folder} has no judgements")
        refuse_unused_format_keys(data, [*files.corpus, *files.queries, *files.qrels])
        training, judgements = self._read_splits()
        texts = self._read_queries({*training, *judgements})
        judged = {document for gains in judgements.values() for document in gains}
        documents = self._sample(self._read_corpus(judged, cut), judged)
        indices = self._indices(documents, judged)
        queries = []
        for name, gains in (judgements or {name: {} for name in texts}).items():
            by_index = {indices[document]: gain for document, gain in gains.items()}
            own = indices.get(name, -1)
            is_in_corpus = own >= 0 and documents[own].has_text(texts[name]) and not gains.get(name)
            queries.append(Query(texts[name], by_index, own_document=own if is_in_corpus else None))
        if judgements and (unused := len({*texts} - {*judgements, *training})):
            self._notes.append(f"{unused} queries are not used, since no split here judges them.")
        if count := sum(query.own_document is not None for query in queries):
            self._notes.append(f"{count} queries are in the corpus, and never find themselves.")
        for note in self._notes:
            self._reporter.note(note)
        trained_on = [Query(texts[name]) for name in training]
        return Collection(str(files.folder), documents, queries, trained_on)

    def _read_splits(self) -> tuple[Judgements, Judgements]:
        """Returns the judgements of the training queries, and of the evaluation queries."""
        data = self._data
        files = {} if data.label_column == NO_COLUMN else self._files.qrels_by_split()
        train, evaluation = choose_splits(str(self._files.folder), files, data)
        read = {
            split: read_judgements(some, self._layout, data, self._notes)
            for split, some in files.items()
        }
        training, judgements = read.get(train or "", {}), read.get(evaluation or "", {})
        if training and not judgements:
            chosen = hold_out(dict.fromkeys(training, 0), data.eval_fraction, self._seed)
            judgements = {one: training[one] for one in training if one in chosen} or training
        if judgements:
            self._notes.append(f"The judgements are those of {files[evaluation or str(train)][0]}.")
        if unused := sorted(set(files) - {train, evaluation}):
            self._notes.append(f"Not used: the judgements of the split(s) {', '.join(unused)}.")
        others = {*judgements}.union(*(read[split] for split in files if split != train))
        return {query: training[query] for query in training if query not in others}, judgements

    def _read_queries(self, judged: set[str]) -> dict[str, str]:
        texts: dict[str, str] = {}
        for file in self._files.queries:
            table = read_table(file, self._layout, any_suffix=True)
            key = _id_column(table, columns.QUERY_ID, judged)
            column = _text_column(table, ("text", *columns.QUERY, "title"), key, "Name it text.")
            table.note_unused((key, column))
            for place, row in table.rows():
                name = cell_text(row.get(key), place) if key else str(place)
                text = cell_text(row.get(column), place)
                if text and (not name or texts.setdefault(name, text) != text):
                    raise _bad_id(place, name)
            self._notes += table.notes
        for query in sorted(judged - {*texts}):
            raise UserError(
                f"The judgements in {self._files.folder} name the query {query!r}, which "
                f"{self._files.queries[0].name} lacks or has no text for. Add it, or remove its "
                "judgements."
            )
        return texts

    def _read_corpus(self, judged: set[str], cut: text_files.Cut) -> Iterable[Placed]:
        first, data = self._files.corpus[0], self._data
        if not text_files.is_documents(first):
            tables = (read_table(one, self._layout, any_suffix=True) for one in self._files.corpus)
            return chain.from_iterable(self._documents(table, judged) for table in tables)
        if judged:  # the judgements are of whole files
            return self._documents(text_files.as_table(first, data.encoding), judged)
        passages = text_files.read_text_files(first, data, self._reporter, cut)
        place = Place(str(first), 1)
        return ((place, replace(one, id=f"passage {n}")) for n, one in enumerate(passages, 1))

    def _documents(self, table: Table, judged: set[str]) -> Iterator[Placed]:
        key = _id_column(table, (*columns.DOCUMENT_ID, *text_files.ID_COLUMNS), judged)
        body = find_column(table, self._data, "text_column")
        body = body or _text_column(table, columns.BODY, key, "Set data.text_column.")
        title = columns.title_column(table, body)
        table.note_unused((key, body, title))
        for place, row in table.rows():
            name = cell_text(row.get(key), place) if key else str(place)
            texts = (cell_text(row.get(column or ""), place) for column in (title, body))
            yield place, Document.of(next(texts), next(texts), name)
        self._notes += table.notes

    def _sample(self, corpus: Iterable[Placed], judged: set[str]) -> list[Document]:
        """Keeps every judged document, and as many others, drawn evenly, as the limit allows."""
        limit, generator = self._data.max_corpus, random.Random(self._seed)
        kept, others, seen, passed = list[Document](), list[Document](), dict[str, int](), 0
        for place, document in corpus:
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
            self._reporter.warn(
                f"{self._files.corpus[0]} has {len(seen):,} documents, more than data.max_corpus. "
                f"The {len(kept):,} judged ones and a sample of {len(others):,} others are "
                "searched, so both models score higher than they would on the whole corpus.",
                "corpus_sampled",
            )
        return sorted(kept + others, key=lambda document: document.id, reverse=True)

    def _indices(self, documents: Sequence[Document], judged: set[str]) -> dict[str, int]:
        """A judged document that the corpus lacks gets an index that no ranking has."""
        places = {document.id: index for index, document in enumerate(documents)}
        absent, corpus = sorted(judged - {*places}), self._files.corpus[0]
        if absent and len(absent) == len(judged):
            raise UserError(
                f"No judged document, such as {absent[0]!r}, is in {corpus}, whose ids are like "
                f"{documents[0].id!r}. Use the same ids in both, with the query's first."
            )
        if absent:
            self._reporter.warn(
                f"{len(absent)} judged document(s) are not in {corpus}, such as {absent[0]!r}. "
                "They count as never found, which lowers both models' scores.",
                "judged_documents_missing",
            )
        return places | {document: -2 - number for number, document in enumerate(absent)}


def _id_column(table: Table, names: Sequence[str], judged: Many[str]) -> str | None:
    """Of several columns of ids, returns the one that the judgements use."""
    if not table.has_header:
        return table.columns[0] if table.columns[1:] else None
    usual = list(filter(None, (named(table, [name]) for name in (*columns.ID, *names))))
    candidates = list(dict.fromkeys([*usual, *filter(columns.is_id, table.columns)]))
    if judged and not candidates:
        raise UserError(
            f"{table.source} needs the columns _id and text. It has "
            f"{', '.join(repr(name[:40]) for name in table.columns)}."
        )
    if not (judged and candidates[1:]):
        return next(iter(usual or (candidates if judged else ())), None)
    matches = {name: set[str]() for name in candidates}
    for _, row in table.rows():
        for name, found in matches.items():
            if (value := str(row.get(name)).strip()) in judged:
                found.add(value)
    most = max(map(len, matches.values()))
    best = [name for name in candidates if len(matches[name]) == most]
    # Row numbers may match as well as the ids do. The name that the judgements use then decides.
    return next((name for name in best if name == named(table, names)), best[0])


def _text_column(table: Table, names: Sequence[str], key: str | None, advice: str) -> str:
    others = [name for name in table.columns if name != key]
    if column := named(table, names) or (others[0] if len(others) == 1 else None):
        return column
    raise UserError(
        f"Cannot tell which column of {table.source} is the text. It has "
        f"{', '.join(repr(name[:40]) for name in table.columns)}. {advice}"
    )


def _bad_id(place: Place, name: str) -> UserError:
    problem = f"repeats the id {name!r} with another text" if name else "has no id"
    return UserError(f"{place} {problem}. Give each row an id of its own.")

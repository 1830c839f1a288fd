"""Finds which kind of search data the user gave, and reads it into a collection."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

from runner.config import DataConfig
from runner.core.errors import MissingSplitError, UserError
from runner.core.events import Reporter
from runner.data.columns import UnclearColumnsError
from runner.data.keys import refuse_keys, refuse_unused_format_keys
from runner.data.retrieval import columns, rows, text_files
from runner.data.retrieval.beir import BeirReader
from runner.data.retrieval.collection import Collection, Document, Query, ScoredPair
from runner.data.retrieval.folder import SearchFiles, find_search_files
from runner.data.retrieval.text_files import Cut
from runner.data.samples import SAMPLES
from runner.data.sampling import hold_out, sample
from runner.data.sources import Source, layout_of, open_source, unused_files_note
from runner.data.tables import read_table
from runner.data.text import identity

SAMPLE = SAMPLES / "retrieval"
MOST_HELD_OUT = 1000  # texts, unless data.max_eval says otherwise
MOST_UNJUDGED = 5000  # documents that are searched where there is nothing relevant to find

# Called with a table's shape, or None if it has none, and a sentence on why it may be for another
# task. It raises OtherTaskError if it is.
Doubt = Callable[[rows.Shape | None, str], None]


class Reader:
    def __init__(self, data: DataConfig, reporter: Reporter, seed: int, cut: Cut) -> None:
        self._data, self._reporter, self._seed, self._cut = data, reporter, seed, cut

    def read(self, check: Doubt, *, pairs_are_queries: bool) -> Collection:
        data, path = self._data, self._data.path
        files = find_search_files(data)
        if not (path or data.id):
            check(None, "No data is given.")
            collection = self._demo_sample()
        elif files and files.queries:
            collection = BeirReader(files, data, self._reporter, self._seed).read(self._cut)
        elif files and files.corpus[1:]:
            collection = self._from_shards(files)
        elif (corpus := files.corpus[0] if files else path) and text_files.is_documents(corpus):
            if data.eval_split:
                raise MissingSplitError(
                    f"{corpus} holds documents, and has no split {data.eval_split}."
                )
            documents = text_files.read_text_files(corpus, data, self._reporter, self._cut)
            collection = self._plain(str(corpus), documents, None)
        else:
            self._data = data.model_copy(update={"path": corpus})
            collection = self._from_tables(check, pairs_are_queries)
        refuse_keys(data, ["label_map"], "relevance grades and scores are numbers, and not classes")
        for note in unused_files_note(files.unused if files else ()):
            self._reporter.note(note)
        if not (collection.queries or collection.pairs or collection.held_out):
            raise UserError(f"{collection.name} has too few texts to evaluate on. Add more.")
        return collection

    def _demo_sample(self) -> Collection:
        data = self._data.model_copy(update={"path": SAMPLE})
        refuse_unused_format_keys(data, [])
        files = cast(SearchFiles, find_search_files(data))
        demo = BeirReader(files, data, Reporter(lambda event: None), self._seed).read(self._cut)
        return replace(demo, name="the bundled demo sample")

    def _from_shards(self, files: SearchFiles) -> Collection:
        layout = layout_of(self._data, columns.ALL_NAMES)
        tables = [read_table(file, layout) for file in files.corpus]
        return self._plain(str(files.folder), rows.documents(tables, self._data), None)

    def _from_tables(self, check: Doubt, pairs_are_queries: bool) -> Collection:
        data = self._data
        source = open_source(data, names=columns.ALL_NAMES)
        try:
            shapes = [rows.find_shape(table, data) for table in source.evaluation + source.train]
        except UnclearColumnsError:
            check(None, f"{source.name} has no column of queries or documents.")
            raise
        shape = shapes[0]
        check(shape, f"{source.name} {shape.doubt or f'has {shape.kind}'}.")
        is_scored = shape.kind == "pairs" and shape.label
        if shape.kind == "queries" or (shape.kind == "pairs" and pairs_are_queries):
            collection = self._judged(source, shapes)
        elif is_scored:
            collection = self._scored(source)
        else:
            evaluation = rows.documents(source.evaluation, data) if source.evaluation else None
            collection = self._plain(source.name, rows.documents(source.train, data), evaluation)
        if not collection.is_judged:
            source.refuse_labels_apart(data)
        for table, own in zip(source.evaluation + source.train, shapes, strict=True):
            table.note_unused(own.columns)
        for note in [*source.notes(), f"The columns that are read: {', '.join(shape.columns)}."]:
            self._reporter.note(note)
        return collection

    def _judged(self, source: Source, shapes: list[rows.Shape]) -> Collection:
        """`shapes` has those of the evaluation tables, and then those of the training tables."""
        data, count = self._data, len(source.evaluation)
        paired = [shape.kind != "texts" for shape in shapes[count:]]
        train_tables = source.train if all(paired) else []
        training = _by_query(rows.judged_rows(train_tables, data))
        evaluation = _by_query(rows.judged_rows(source.evaluation, data))
        if not source.evaluation:
            chosen = hold_out(dict.fromkeys(training, 0), data.eval_fraction, self._seed)
            evaluation = {query: found for query, found in training.items() if query in chosen}
            training = {query: found for query, found in training.items() if query not in chosen}
        passages = dict.fromkeys(
            p for one in (evaluation, training) for v in one.values() for p in v
        )
        extra = [] if train_tables else list(rows.documents(source.train, data))
        # A tie must not favour the order of the file, where the relevant passages often come first.
        texts = sorted(passages, key=lambda text: identity((text,)))
        searched = {text for found in evaluation.values() for text in found}
        texts = [t for t in texts if t in searched] + [t for t in texts if t not in searched]
        index = {text: number for number, text in enumerate(texts)}
        collection = Collection(
            source.name, [*map(Document, texts), *extra], searched=len(searched)
        )
        has_gains = any(gain for found in evaluation.values() for gain in found.values())
        for queries, split in (
            (collection.queries, evaluation),
            (collection.training_queries, training),
        ):
            for query, found in split.items():
                gains = {index[text]: max(gain or 0, 0) for text, gain in found.items()}
                is_judged = has_gains and any(gain is not None for gain in found.values())
                if is_judged or not has_gains or split is training:
                    queries.append(Query(query, gains if is_judged else {}, list(gains)))
        values = {gain for found in evaluation.values() for gain in found.values()}
        if values == {0}:
            raise UserError(
                f"{source.name} has no relevant passage to evaluate on. Give those a 1."
            )
        collection.lists_candidates = values != {1} and len(searched) > 1
        return collection

    def _scored(self, source: Source) -> Collection:
        data = self._data
        pairs = list(rows.scored_pairs(source.evaluation or source.train, data))
        if not source.evaluation:
            chosen = hold_out(dict.fromkeys(map(_key, pairs), 0), data.eval_fraction, self._seed)
            pairs = [pair for pair in pairs if _key(pair) in chosen]
        documents = list(dict.fromkeys(rows.documents(source.train, data)))
        return Collection(source.name, documents, pairs=pairs)

    def _plain(
        self, name: str, training: Iterable[Document], evaluation: Iterable[Document] | None
    ) -> Collection:
        data, seed = self._data, self._seed
        others = {identity((document.text,)): document for document in training}
        if evaluation is None:
            chosen = hold_out(dict.fromkeys(others, 0), data.eval_fraction, seed)
            held_out = [document for key, document in others.items() if key in chosen]
        else:
            held_out = list(evaluation)
        total = len(held_out)
        # Also those that are not scored now, since runner.evaluate may score them.
        for document in held_out:
            others.pop(identity((document.text,)), None)
        held_out = sample(held_out, data.max_eval or MOST_HELD_OUT, seed)
        if len(held_out) < total and not data.max_eval:
            self._reporter.note(f"A sample of {len(held_out)} texts is scored (data.max_eval).")
        rest = sample(list(others.values()), max(data.max_corpus, data.max_train or 0), seed)
        searched = min(len(held_out) + len(rest), max(MOST_UNJUDGED, len(held_out)))
        return Collection(name, held_out + rest, held_out=len(held_out), searched=searched)


def _by_query(found: Iterable[rows.JudgedRow]) -> dict[str, dict[str, float | None]]:
    """Groups the passages by their query. A passage that is given twice keeps its higher label."""
    grouped = defaultdict[str, dict[str, float | None]](dict)
    for query, passage, gain in found:
        known = [one for one in (gain, grouped[query].get(passage)) if one is not None]
        grouped[query][passage] = max(known, default=None)
    return grouped


def _key(pair: ScoredPair) -> int:
    return identity((pair.first, pair.second))

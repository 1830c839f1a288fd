"""Finds which kind of search data the user gave, and reads it into a collection."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.columns import UnclearColumnsError
from runner.data.sampling import hold_out, sample
from runner.data.search import beir, columns, rows, text_files
from runner.data.search.collection import Collection, Document, Query, ScoredPair
from runner.data.sources import Source, open_source
from runner.data.text import identity

SAMPLE = Path(__file__).parent / "sample"
MOST_HELD_OUT = 1000  # texts, unless data.max_eval says otherwise
MOST_UNJUDGED = 5000  # documents that are searched where there is nothing relevant to find

# Called with a table's shape, or None if it has none, and a sentence on why it may be for another
# task. It raises OtherTaskError if it is.
Doubt = Callable[[rows.Shape | None, str], None]


class Reader:
    def __init__(self, data: DataConfig, reporter: Reporter, seed: int) -> None:
        self._data, self._reporter, self._seed = data, reporter, seed

    def read(self, check: Doubt, *, pairs_are_queries: bool) -> Collection:
        data, path = self._data, self._data.path
        if not (path or data.id):
            check(None, "No data is given.")
            collection = beir.read_beir(SAMPLE, data, Reporter(lambda event: None), self._seed)
            collection.name = "the bundled demo sample"
        elif path and beir.is_beir(path):
            collection = beir.read_beir(path, data, self._reporter, self._seed)
        elif path and text_files.is_text_folder(path):
            if data.eval_split:
                raise UserError(f"{path} is a folder of texts, and has no split {data.eval_split}.")
            documents = text_files.read_text_files(path, data.encoding, self._reporter)
            collection = self._plain(str(path), documents, None)
        else:
            collection = self._from_tables(check, pairs_are_queries)
        if not (collection.queries or collection.pairs or collection.held_out):
            raise UserError(f"{collection.name} has too few texts to evaluate on. Add more.")
        return collection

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
        used = filter(None, (shape.first, shape.second, shape.label, shape.negative))
        for note in [*source.notes(), f"The columns that are read: {', '.join(used)}."]:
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

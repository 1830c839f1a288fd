"""What embedders and rerankers share: a corpus, queries, and a teacher in place of labels."""

import copy
import random
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np

from runner.config import Config
from runner.core import digests
from runner.core.errors import OtherTaskError, UserError, suggest
from runner.core.events import Reporter
from runner.data.retrieval.collection import Query
from runner.data.retrieval.made_up import made_up_queries
from runner.data.retrieval.passages import cut_into_passages
from runner.data.retrieval.read import Reader
from runner.data.retrieval.rows import Shape
from runner.data.sampling import sample
from runner.data.text import identity, row_key
from runner.data.tokens import TokenizedRows
from runner.plugins import UNLABELLED, Checkpoint, Example, Metric
from runner.records.result import Metrics
from runner.tasks.retrieval import metrics as ranking
from runner.tasks.supervised.task import declared_problem_type
from runner.tasks.tokenized import Tokenized

USUAL_TRAINING_DOCUMENTS = 4000  # unless data.max_train says otherwise
COMMON_TOKENS = 12_000  # a vocabulary lists its frequent words first
FEW_NEIGHBOURS = 0.7
TIMED_SAMPLE = 2000  # rows from which the timed ones are chosen
SHOWN_CHARACTERS = 200  # of a document that has no id
OTHER_TASKS = {
    "regression": "text_regression",
    "multi_label_classification": "multi_label_classification",
}


class SearchTask(Tokenized):
    precedence = 1
    quality_metrics: tuple[Metric, ...] = ranking.METRICS
    unit_name = "queries"
    needs_teacher = finds_neighbours = True
    usual_length = 54
    timed_batch_size = 32  # sentence-transformers' default
    stage_overrides: ClassVar = {"benchmark": "time_documents"}
    needs_new_head = False

    most_queries: ClassVar[int]  # that are scored, unless data.max_eval says otherwise
    made_up_query_count: ClassVar[int]  # that are scored where the data has none
    pairs_are_queries: ClassVar[bool]  # the first text of any pair is a query

    @classmethod
    def check_config(cls, config: Config) -> None:
        super().check_config(config)
        if config.finetune.enabled is True:
            raise UserError(
                "Embedders and rerankers are not fine-tuned here, since their vectors and scores "
                "must stay what they are. Say finetune.enabled=auto."
            )

    def __init__(self, config: Config, checkpoint: Checkpoint, reporter: Reporter) -> None:
        self._config, self._checkpoint, self._reporter = config, checkpoint, reporter
        self.labels, data, seed = [], config.data, config.seed
        # Only once the data is known to be for this task, or else to cut its documents.
        load_model_files = cache(partial(self._load_model_files, config.lengths))

        def cut(text: str) -> Iterable[str]:
            load_model_files()
            return self._passages(text)

        reader = Reader(data, reporter, seed, cut)
        found = reader.read(self._check_task, pairs_are_queries=self.pairs_are_queries)
        self._collection, self._is_judged = found, found.is_judged
        load_model_files()
        self._unseen = found.evaluation_identities()
        usable = [one for one in found.documents if one.text and self._may_train_on(one.text)]
        self._training_documents = sample(usable, data.max_train or USUAL_TRAINING_DOCUMENTS, seed)
        queries = [one for one in found.training_queries if self._may_train_on(one.text)]
        self._training_queries = sample(queries, data.max_train or USUAL_TRAINING_DOCUMENTS, seed)
        self._searched = found.documents[: found.searched]
        self._queries = self._evaluation_queries()
        self._suit_the_data()
        names = [metric.name for metric in self.quality_metrics]
        if self._is_judged and (name := config.evaluation.metric) and name not in names:
            raise UserError(f"This data has no evaluation.metric {name}. {suggest(name, names)}")
        limited = " (data.max_train)" * (len(self._training_documents) < len(usable))
        reporter.note(
            f"Read {found.name}: {len(found.documents):,} documents, of which "
            f"{len(self._training_documents):,} are for training and calibration{limited}, "
            f"and {len(self.unit_labels()):,} {self.unit_name} for evaluation."
        )
        reporter.environment(data=found.name)

    @abstractmethod
    def _is_meant(self, shape: Shape) -> bool:
        """Whether a table of this shape is for this task, where `model.task` does not say."""

    @abstractmethod
    def _load_model_files(self, lengths: Mapping[str, int]) -> None:
        """Loads the tokenizer and all else but the encoder's weights."""

    @abstractmethod
    def _suit_the_data(self) -> None:
        """Prepares the evaluation, and narrows the task's metrics to those that the data allows."""

    @abstractmethod
    def _reserved_tokens(self) -> int:
        """Returns the tokens that a row needs besides its document."""

    def _passages(self, text: str) -> Iterable[str]:
        return cut_into_passages(text, self._tokenizer, self._reserved_tokens())

    @abstractmethod
    def _evaluation_rows(self) -> TokenizedRows: ...

    @abstractmethod
    def _training_rows(self) -> TokenizedRows: ...

    @cached_property
    def eval_examples(self) -> Sequence[Example]:  # type: ignore[override]
        rows, limit = self._evaluation_rows(), self._tokenizer.model_max_length
        if rows.cut:
            self._reporter.note(
                f"Scoring runs the model on {len(rows):,} inputs, of which {rows.cut:,} are cut to "
                f"{limit} tokens."
            )
        return rows

    @cached_property
    def train_examples(self) -> Sequence[Example]:  # type: ignore[override]
        return self._training_rows() if self._training_documents else []

    def has_labels(self, examples: Sequence[Example]) -> bool:
        return self._is_judged and examples is self.eval_examples

    def unit_labels(self) -> list[Any]:
        return [
            [query.text, sorted(query.gains.items())] if self._is_judged else UNLABELLED
            for query in self._queries
        ]

    def leave_out_rows_of(self, other: Self) -> None:
        seen = other._unseen | {identity((query.text,)) for query in other._training_queries}
        self._queries = [one for one in self._queries if identity((one.text,)) not in seen]
        self._suit_the_data()
        vars(self).pop("eval_examples", None)

    def training_keys(self) -> set[int]:
        documents, queries = self._training_documents, self._training_queries
        return {_key(one.text) for one in documents} | {_key(one.text) for one in queries}

    def leave_out(self, keys: Set[int]) -> bool:
        """A corpus may be trained on, so only queries and held-out texts are left out."""
        found = self._collection
        if found.held_out:
            scored = found.documents[: found.held_out]
            if not (count := sum(_key(one.text) not in keys for one in scored)):
                return False
            found.documents[: found.held_out] = sorted(scored, key=lambda d: _key(d.text) in keys)
            found.held_out, self._searched = count, found.documents[: found.searched]
            self._queries = self._evaluation_queries()
        elif queries := [one for one in self._queries if _key(one.text) not in keys]:
            self._queries = queries
        else:
            return False
        self._suit_the_data()
        vars(self).pop("eval_examples", None)
        return True

    def for_checkpoint(self, checkpoint: Checkpoint) -> Self:
        other = copy.copy(self)
        for name in ("eval_examples", "train_examples"):
            vars(other).pop(name, None)
        other._checkpoint = checkpoint
        other._stray_words = self._stray_words  # both models must get the same texts
        other._load_model_files(self._config.lengths)
        return other

    def transfer_digest(self) -> str:
        documents = [[one.title, one.text] for one in self._training_documents]
        return digests.of_values(documents, sorted(self._unseen), self._stray_words)

    def findings(self, metrics: Metrics) -> list[str]:
        corpus = self._collection.name.rpartition("/")[2]
        lines = []
        if "train/steps" in metrics:
            lines.append(
                f"This model is specialised to the corpus in {corpus!r}: it was fitted to those "
                "documents, and may do worse than its baseline on text of another kind."
            )
        elif metrics.get("num_fake_quantize"):
            lines.append(f"Its int8 ranges are specialised to the corpus in {corpus!r}.")
        if "top10_overlap" in metrics:
            source = "" if self._collection.queries else ", made from held-out texts,"
            kept = f"{10 * metrics['top10_overlap']:.1f} of the baseline's 10 best documents"
            if self._candidate_counts().min() <= ranking.DEPTH:
                kept = (
                    f"{metrics['top10_overlap']:.0%} of the baseline's best documents: the better "
                    "half, where it has 10 candidates or fewer"
                )
            lines.append(f"A query{source} keeps on average {kept}.")
        return lines

    def _changed_queries(
        self, ranks: Any, baseline_ranks: Any, documents_of: Callable[[int], Sequence[int]]
    ) -> list[dict[str, Any]]:
        """Lists the queries whose best document changed. The ranks index `documents_of(query)`."""

        def best(query: int, found: Any) -> str:
            document = self._collection.documents[documents_of(query)[found[query, 0]]]
            return document.id or document.text[:SHOWN_CHARACTERS]

        overlaps = self._overlaps(ranks, baseline_ranks)
        return [
            {
                "query": query.text,
                "baseline_prediction": best(n, baseline_ranks),
                "prediction": best(n, ranks),
                "top10_overlap": float(overlaps[n]),
            }
            for n, query in enumerate(self._queries)
            if ranks[n, 0] != baseline_ranks[n, 0]
        ]

    def _check_task(self, shape: Shape | None, evidence: str) -> None:
        if self._config.model.task is None and not (shape and self._is_meant(shape)):
            kind = declared_problem_type(self._checkpoint)
            raise OtherTaskError(OTHER_TASKS.get(kind or "", "text_classification"), evidence)

    def _may_train_on(self, text: str) -> bool:
        return identity((text,)) not in self._unseen

    def _evaluation_queries(self) -> list[Query]:
        found, config = self._collection, self._config
        if found.held_out:
            texts = made_up_queries(found.documents[: found.held_out], random.Random(config.seed))
            count = min(self.made_up_query_count, found.held_out)
            queries = list(map(Query, islice(texts, count)))
            self._unseen |= {identity((query.text,)) for query in queries}
            return queries
        queries = sample(found.queries, config.data.max_eval or self.most_queries, config.seed)
        if len(queries) < len(found.queries) and not config.data.max_eval:
            self._reporter.note(
                f"A sample of {len(queries):,} of the {len(found.queries):,} queries is scored. "
                "data.max_eval sets its size."
            )
        return queries

    def _made_up_queries(self, count: int, purpose: str) -> list[str]:
        generator = random.Random(f"{self._config.seed} {purpose}")
        texts = made_up_queries(self._training_documents, generator, self._stray_words)
        return self._new(islice(texts, count))

    def _new(self, texts: Iterable[str]) -> list[str]:
        return list(filter(self._may_train_on, dict.fromkeys(texts)))

    @cached_property
    def _stray_words(self) -> list[str]:
        tokenizer = self._tokenizer
        words = (
            tokenizer.decode([token]).strip() for token in range(min(COMMON_TOKENS, len(tokenizer)))
        )
        return [word for word in words if re.fullmatch(r"[^\W\d_]{3,}", word)]

    def _candidate_counts(self) -> np.ndarray:
        """Returns how many documents are ranked for each query."""
        count = len(self._searched)
        return np.array([count - (query.own_document is not None) for query in self._queries])

    def _overlaps(self, ranks: np.ndarray, baseline_ranks: np.ndarray) -> np.ndarray:
        return ranking.overlap(ranks, baseline_ranks, self._candidate_counts())

    def _neighbour_metrics(self, ranks: Any, baseline_ranks: Any) -> Metrics:
        share = float(self._overlaps(ranks, baseline_ranks).mean())
        if share < FEW_NEIGHBOURS and not self._is_judged:
            self._reporter.warn(
                f"A query keeps only {share:.0%} of its 10 best documents, so search results will "
                "change much. Compress less, or score it on queries with judgements.",
                "neighbours_changed",
            )
        return {"top10_overlap": share}


def _key(text: str) -> int:
    return row_key(identity((text,)))

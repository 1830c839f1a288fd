"""A corpus and its queries, split into what may be trained on and what is scored."""

import random
import re
from abc import abstractmethod
from collections.abc import Iterable, Set
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar

from runner.config import Config
from runner.core.errors import OtherTaskError, UserError, suggest
from runner.core.events import Reporter
from runner.data.retrieval.collection import Query
from runner.data.retrieval.made_up import made_up_queries
from runner.data.retrieval.read import Reader
from runner.data.retrieval.rows import Shape
from runner.data.sampling import sample
from runner.data.text import identity, row_key
from runner.plugins import UNLABELLED, Checkpoint, Metric, Route, Task, Wording
from runner.records.facts import Facts
from runner.tasks.retrieval import metrics as ranking
from runner.tasks.retrieval.tuning import TuningRows
from runner.tasks.supervised.task import declared_problem_type

USUAL_TRAINING_DOCUMENTS = 4000  # unless data.max_train says otherwise
COMMON_TOKENS = 12_000  # a vocabulary lists its frequent words first
OTHER_TASKS = {
    "regression": "text_regression",
    "multi_label_classification": "multi_label_classification",
}
OWN_ROUTE = Route(
    merges=True,
    first_speedup=3,
    starts_untrained=False,
    training_share=0.2,  # at this learning rate, a few hundred steps do more harm than good
    settings=(
        "train.learning_rate=8e-4",
        "train.warmup_fraction=0.08",
        "train.rate_for_width=384",
        "algorithm.distillation.spans_per_row=3",
    ),
)


class RetrievalWording(Wording):
    library = "sentence-transformers"
    baseline_advice = "the judgements or scores, and any prompts"


class RetrievalTask(Task):
    """It has no loss, so a model learns only from its baseline."""

    precedence = 1
    quality_metrics: tuple[Metric, ...] = ranking.METRICS
    unit_name = "queries"
    extra_keys = ("data.corpus", "data.queries", "data.qrels", "gate.min_top10_overlap")
    stage_overrides: ClassVar = {"benchmark": "time_documents"}

    most_queries: ClassVar[int]  # that are scored, unless data.max_eval says otherwise
    made_up_query_count: ClassVar[int]  # that are scored where the data has none
    pairs_are_queries: ClassVar[bool]  # the first text of any pair is a query
    tuning: TuningRows  # set only if tuning.enabled

    @classmethod
    def check_config(cls, config: Config) -> None:
        super().check_config(config)
        if config.finetune.enabled is True:
            raise UserError(
                "Embedders and rerankers are not fine-tuned here, since their vectors and scores "
                "must stay what they are. Say finetune.enabled=auto."
            )

    def __init__(self, config: Config, baseline: Checkpoint, reporter: Reporter) -> None:
        self.config, self.reporter, self._baseline = config, reporter, baseline
        data, seed = config.data, config.seed
        reader = Reader(data, reporter, seed, lambda text: self._baseline_predictor.passages(text))
        found = self.collection = reader.read(
            self._check_task, pairs_are_queries=self.pairs_are_queries
        )
        self.unseen = found.evaluation_identities()
        usable = [one for one in found.documents if one.text and self.may_train_on(one.text)]
        self.training_documents = sample(usable, data.max_train or USUAL_TRAINING_DOCUMENTS, seed)
        queries = [one for one in found.training_queries if self.may_train_on(one.text)]
        self.training_queries = sample(queries, data.max_train or USUAL_TRAINING_DOCUMENTS, seed)
        self.searched = found.documents[: found.searched]
        self.queries = self._evaluation_queries()
        self._suit_the_data()
        if config.tuning.enabled and self.training_documents:
            self._set_tuning_rows_aside()
        names = [metric.name for metric in self.quality_metrics]
        if found.is_judged and (name := config.evaluation.metric) and name not in names:
            raise UserError(f"This data has no evaluation.metric {name}. {suggest(name, names)}")
        limited = " (data.max_train)" if len(self.training_documents) < len(usable) else ""
        reporter.note(
            f"Read {found.name}: {len(found.documents):,} documents, of which "
            f"{len(self.training_documents):,} are for training and calibration{limited}, "
            f"and {len(self.unit_labels()):,} {self.unit_name} for evaluation."
        )
        reporter.facts(Facts(data=found.name))

    @abstractmethod
    def _is_meant(self, shape: Shape) -> bool:
        """Whether a table of this shape is for this task, where `model.task` does not say."""

    @abstractmethod
    def _open_predictor(self, checkpoint: Checkpoint) -> Any:
        """Refuses a checkpoint that is not for this task, and otherwise returns its predictor."""

    @abstractmethod
    def _suit_the_data(self) -> None:
        """Prepares the evaluation, and narrows the task's metrics to those that the data allows."""

    @cached_property
    def _baseline_predictor(self) -> Any:
        """Is opened once the data is known to be for this task, or else to cut its documents."""
        return self._open_predictor(self._baseline)

    @property
    def is_labelled(self) -> bool:
        return self.collection.is_judged

    def unit_labels(self) -> list[Any]:
        if not self.is_labelled:
            return [UNLABELLED] * len(self.queries)
        return [[query.text, sorted(query.gains.items())] for query in self.queries]

    def row_keys(self, *, with_evaluation: bool = False) -> set[int]:
        keys = {text_key(document.text) for document in self.training_documents}
        keys |= {text_key(query.text) for query in self.training_queries}
        return keys | set(map(row_key, self.unseen)) if with_evaluation else keys

    def leave_out(self, keys: Set[int]) -> bool:
        """A corpus may be trained on, so only queries and held-out texts are left out."""
        found = self.collection
        if found.held_out:
            scored = found.documents[: found.held_out]
            if not (count := sum(text_key(one.text) not in keys for one in scored)):
                return False
            found.documents[: found.held_out] = sorted(
                scored, key=lambda d: text_key(d.text) in keys
            )
            found.held_out, self.searched = count, found.documents[: found.searched]
            self.queries = self._evaluation_queries()
        elif queries := [one for one in self.queries if text_key(one.text) not in keys]:
            self.queries = queries
        else:
            return False
        self._suit_the_data()
        return True

    def _set_tuning_rows_aside(self) -> None:
        """Documents are held out only if the evaluation's are, since a corpus is trained on."""
        found, asked = self.collection, self.config.tuning.rows
        self.tuning = TuningRows.draw(
            self.training_documents,
            [] if found.is_judged else self.training_queries,
            self.scoring.tuning_rows if asked == "auto" else asked,
            self.config.seed,
            holds_documents_out=bool(found.held_out or found.pairs),
            is_allowed=self.may_train_on,
        )
        self.unseen |= {identity((text,)) for text in self.tuning.texts}
        documents, queries = self.training_documents, self.training_queries
        held_out = set(self.tuning.documents[: self.tuning.held_out])
        self.training_documents = [one for one in documents if one not in held_out]
        self.training_queries = [one for one in queries if self.may_train_on(one.text)]

    def _check_task(self, shape: Shape | None, evidence: str) -> None:
        if self.config.model.task is None and not (shape and self._is_meant(shape)):
            kind = declared_problem_type(self._baseline)
            raise OtherTaskError(OTHER_TASKS.get(kind or "", "text_classification"), evidence)

    def may_train_on(self, text: str) -> bool:
        return identity((text,)) not in self.unseen

    def _evaluation_queries(self) -> list[Query]:
        found, config = self.collection, self.config
        if found.held_out:
            texts = made_up_queries(found.documents[: found.held_out], random.Random(config.seed))
            count = min(self.made_up_query_count, found.held_out)
            queries = list(map(Query, islice(texts, count)))
            self.unseen |= {identity((query.text,)) for query in queries}
            return queries
        queries = sample(found.queries, config.data.max_eval or self.most_queries, config.seed)
        if len(queries) < len(found.queries) and not config.data.max_eval:
            self.reporter.note(
                f"A sample of {len(queries):,} of the {len(found.queries):,} queries is scored. "
                "data.max_eval sets its size."
            )
        return queries

    def made_up_queries(self, count: int, purpose: str) -> list[str]:
        generator = random.Random(f"{self.config.seed} {purpose}")
        texts = made_up_queries(self.training_documents, generator, self.stray_words)
        return self.not_evaluated(islice(texts, count))

    def not_evaluated(self, texts: Iterable[str]) -> list[str]:
        return list(filter(self.may_train_on, dict.fromkeys(texts)))

    @cached_property
    def stray_words(self) -> list[str]:
        """Are the baseline's, so that every model gets the same texts."""
        tokenizer = self._baseline_predictor.tokenizer
        words = (
            tokenizer.decode([token]).strip() for token in range(min(COMMON_TOKENS, len(tokenizer)))
        )
        return [word for word in words if re.fullmatch(r"[^\W\d_]{3,}", word)]


def text_key(text: str) -> int:
    return row_key(identity((text,)))

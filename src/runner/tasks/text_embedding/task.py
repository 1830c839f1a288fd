"""A vector for each text, as a sentence-transformers model gives it."""

import random
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from runner.checkpoints import heads, sentence_folder
from runner.checkpoints.saved import Origin
from runner.config import DataConfig
from runner.core.errors import UnsupportedError, UserError
from runner.core.events import USELESS_MODEL
from runner.data.batching import infer_rows
from runner.data.columns import find_column
from runner.data.requests import Requests, open_texts, passage_requests, text_columns
from runner.data.retrieval import columns
from runner.data.retrieval.made_up import made_up_passages
from runner.data.retrieval.rows import Shape
from runner.data.retrieval.text_files import is_documents
from runner.data.sampling import sample
from runner.data.text import identity, row_key
from runner.data.tokens import TokenizedRows
from runner.measure import damage
from runner.measure.quality import Paired
from runner.measure.scores import PEARSON, SPEARMAN
from runner.plugins import (
    UNLABELLED,
    Checkpoint,
    Engine,
    Example,
    Metric,
    Predictions,
    Scores,
    Serving,
)
from runner.plugins.task import Tensor
from runner.records.result import Metrics
from runner.runtime.chat_input import ChatInput, takes_messages
from runner.runtime.file_tokenizer import TOKENIZER_FILE, FileTokenizer
from runner.tasks.retrieval import metrics as ranking
from runner.tasks.retrieval.task import FEW_NEIGHBOURS, TIMED_SAMPLE, SearchTask
from runner.tasks.supervised.text import TextTask
from runner.tasks.text_embedding.embedder import Embedder
from runner.tasks.tokenized import REQUIREMENTS, request_texts, rows_to_check

PROMPT_LENGTH = "_prompt_length"
OLD_INDEX = "ndcg_at_10_old_index"
# For each of algorithm.spans_per_row: so many texts for each document, and at most so many in all.
TRANSFER_QUERIES, TRANSFER_PASSAGES = (4, 7000), (2, 2800)
LOSS_WEIGHT = 30  # brings the vectors' error level with distillation's error in the hidden states
LEAST_SPREAD = 0.05  # of the vectors' mean square, for a batch whose vectors hardly differ
DECIMALS = 8  # of a written vector. More would only spell out f32's rounding
UNJUDGED_GATE = f"gate.max_quality_drop=0.05 gate.min_top10_overlap={FEW_NEIGHBOURS}"


class TextEmbedding(SearchTask):
    export_task = "feature-extraction"
    output_names = ("last_hidden_state",)
    quality_metrics: tuple[Metric, ...] = (*ranking.METRICS, SPEARMAN, PEARSON)
    likeness_metric = Metric("cosine_similarity", ranking.similarities)
    search_recipes = ("distil_2x_int8", "distil_3x_int8", "distil_1_5x_int8")
    has_exact_baseline = True  # as the index that a user has was made
    serving = Serving("string", {"embedding": [0.5]}, (*REQUIREMENTS, "safetensors"))
    most_queries, made_up_query_count, pairs_are_queries = 10_000, 500, False
    _role: str  # of the texts that `predict` gets

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        has_head = checkpoint.has_architecture("ForSequenceClassification")
        return heads.is_embedder(checkpoint) and not has_head

    @classmethod
    def takes_checkpoint(cls, checkpoint: Checkpoint) -> bool:
        return cls.recognises(checkpoint) or TextTask.takes_checkpoint(checkpoint)

    def _is_meant(self, shape: Shape) -> bool:
        return shape.doubt is None

    def _load_model_files(self, lengths: Mapping[str, int]) -> None:
        self._load_embedder(lengths)
        embedder, model = self._embedder, self._config.model
        # Documents are cut before the collection exists, and are never scored pairs.
        has_pairs = hasattr(self, "_collection") and self._collection.pairs
        self.usual_role = "default" if has_pairs else None
        # A teacher's, a student's and a saved model's task are copies of the baseline's.
        self._baseline_similarity = getattr(self, "_baseline_similarity", embedder.similarity)
        if self._checkpoint.name == model.id:  # a teacher or a student has prompts of its own
            given = {"query": model.query_prompt, "document": model.document_prompt}
            embedder.prompts |= {role: text for role, text in given.items() if text is not None}
            self.texts_per_row = self._request_size()
        if self.usual_role == "default":
            self._use_the_querys_prompt_for_pairs()
        for note in embedder.notes:
            self._reporter.note(note)
        if any(prompts := [embedder.prompts[role] for role in ("query", "document")]):
            self._reporter.note(
                "Queries start with {!r} (model.query_prompt), and documents with {!r} "
                "(model.document_prompt).".format(*prompts)
            )

    def _use_the_querys_prompt_for_pairs(self) -> None:
        """Only a prompt that the user or E5's name gave, since `encode` applies no other."""
        embedder = self._embedder
        if embedder.prompts["query"] != embedder.saved_prompts["query"]:
            embedder.prompts["default"] = embedder.prompts["query"]

    def _load_embedder(self, lengths: Mapping[str, int]) -> None:
        checkpoint = self._checkpoint
        if checkpoint.config.get("is_encoder_decoder") or checkpoint.state_dict:
            raise UnsupportedError(
                f"{checkpoint.name} is a {checkpoint.model_type} model, and text_embedding takes "
                "only text encoders that have no decoder."
            )
        limit = sentence_folder.encoder_settings(checkpoint.folder).get("max_seq_length")
        self._load_preprocessor(lengths, limit)
        self._embedder = Embedder(checkpoint, self._model_config.hidden_size)

    def _suit_the_data(self) -> None:
        found, config = self._collection, self._config
        if not hasattr(self, "_pairs"):
            self._pairs = sample(found.pairs, config.data.max_eval, config.seed)
        self.quality_metrics = (SPEARMAN, PEARSON) if found.pairs else ranking.METRICS
        self.unit_name = "pairs" if found.pairs else "texts" if found.held_out else "queries"
        if not self._is_judged:
            self.default_gate = UNJUDGED_GATE
        if found.pairs and config.gate.min_top10_overlap is not None:
            raise UserError("Scored pairs have no nearest documents. Unset gate.min_top10_overlap.")

    def _evaluation_rows(self) -> TokenizedRows:
        """Returns the searched documents and then the queries, or both texts of each pair."""
        if self._collection.pairs:
            return self._rows(default=[t for one in self._pairs for t in (one.first, one.second)])
        documents, queries = (
            [one.text for one in part] for part in (self._searched, self._queries)
        )
        return self._rows(document=documents, query=queries)

    def _training_rows(self) -> TokenizedRows:
        documents = [document.text for document in self._training_documents]
        if self._collection.pairs:
            return self._rows(default=documents)
        queries = [query.text for query in self._training_queries]
        queries += self._made_up_queries(max(len(documents) - len(queries), 0), "training")
        return self._rows(document=documents, query=queries)

    def transfer_examples(self, per_row: int) -> list[Example]:
        documents, generator = self._training_documents, random.Random(self._config.seed)
        queries, passages = (
            per_row * min(each * len(documents), most)
            for each, most in (TRANSFER_QUERIES, TRANSFER_PASSAGES)
        )
        parts = self._new(islice(made_up_passages(documents, generator), passages))
        asked = self._made_up_queries(queries, "transfer")
        if self._collection.pairs:
            return list(self._rows(default=parts + asked))
        return list(self._rows(document=parts, query=asked))

    def _rows(self, **by_role: Sequence[str]) -> TokenizedRows:
        embedder = self._embedder
        case = str.lower if embedder.lowercases else str
        given = [
            (case(embedder.prompts[role]), role, case(text))
            for role, texts in by_role.items()
            for text in texts
        ]
        if takes_messages(embedder.encoder_settings):
            return self._tokenize(given, ChatInput(self._tokenizer, embedder.encoder_settings))
        prompts = [prompt for prompt, _, _ in given]
        rows = self._tokenize([(prompt + text,) for prompt, _, text in given])
        if not embedder.pools_prompt:
            lengths = {prompt: self._prompt_length(prompt) for prompt in set(prompts)}
            rows.extras[PROMPT_LENGTH] = [lengths[prompt] for prompt in prompts]
        return rows

    def _reserved_tokens(self) -> int:
        return int(max(row.length for row in self._rows(document=["a"], query=["a"])))

    def check_source(self) -> None:
        from runner.checkpoints import source_library

        found, embedder = self._collection, self._embedder
        if not embedder.lists_modules:  # then no library says how it is pooled
            return
        by_role = {"default": [pair.first for pair in self._pairs]}
        if not found.pairs:
            by_role = {
                "document": [document.text for document in self._searched],
                "query": [query.text for query in self._queries],
            }
        by_role = {
            role: [texts[n] for n in rows_to_check(list(map(len, texts)))]
            for role, texts in by_role.items()
        }
        ours, name = self._own_outputs(self._rows(**by_role)), self._checkpoint.name
        added = dict(embedder.prompts.items() - embedder.saved_prompts.items())
        texts = [
            source_library.Text(text, role, added.get(role))
            for role, some in by_role.items()
            for text in some
        ]
        with self._unless_its_library_fails("sentence-transformers"):
            limit = self._tokenizer.model_max_length
            theirs = source_library.sentence_vectors(self._checkpoint, texts, limit)
            source_library.require_same(ours, theirs, name, "sentence-transformers")

    def _prompt_length(self, prompt: str) -> int:
        """Counts the class token too, as sentence-transformers does."""
        ids = self._tokenizer(prompt)["input_ids"] if prompt else []
        return len(ids) - bool(ids and ids[-1] in self._tokenizer.all_special_ids)

    def load_network(self) -> Any:
        from runner.checkpoints.pretrained import load_config, load_weights

        config = load_config(self._checkpoint)
        config.update(self._padding_config())
        network = load_weights(self._checkpoint, "AutoModel", config, lambda _, n: "pooler." in n)
        if hasattr(network, "pooler"):
            network.pooler = None
        return network

    def save_preprocessor(self, folder: Path) -> None:
        super().save_preprocessor(folder)
        self._embedder.save(folder, self._tokenizer.model_max_length)

    def for_checkpoint(self, checkpoint: Checkpoint) -> Self:
        other = super().for_checkpoint(checkpoint)
        if not checkpoint.ir_folder:  # a saved model is scored as it will be used
            other._embedder.match_scores_of(self._embedder)
        if other._embedder.width != self._embedder.width:
            raise UserError(
                f"{checkpoint.name} gives vectors of width {other._embedder.width}, and "
                f"{self._checkpoint.name} of {self._embedder.width}. An index takes only one "
                "width, so give a model with the same."
            )
        return other

    def read_outputs(self, outputs: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
        return self._embedder.vectors(outputs, inputs["attention_mask"], inputs.get(PROMPT_LENGTH))

    def to_predictions(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def teacher_divergence(
        self, logits: Tensor, teacher: Tensor, temperature: float, inputs: Mapping[str, Tensor]
    ) -> Tensor:
        """Relative to how far the vectors lie apart, since some models keep them all close."""
        spread = (
            teacher.var(0, correction=0).mean().clamp(min=LEAST_SPREAD * teacher.square().mean())
        )
        return LOSS_WEIGHT * (logits - teacher).square().mean() / spread

    def sensitivity_terms(self, logits: Tensor) -> Tensor:
        return (2 * LOSS_WEIGHT) ** 0.5 * logits / logits.detach().norm(dim=1, keepdim=True)

    def unit_labels(self) -> list[Any]:
        if self._collection.pairs:
            return [(pair.score,) for pair in self._pairs]
        return [UNLABELLED] * self._collection.held_out or super().unit_labels()

    def leave_out_rows_of(self, other: Self) -> None:
        seen = {identity((pair.first, pair.second)) for pair in other._pairs}
        self._pairs = [one for one in self._pairs if identity((one.first, one.second)) not in seen]
        super().leave_out_rows_of(other)

    def leave_out(self, keys: Set[int]) -> bool:
        if not self._collection.pairs:
            return super().leave_out(keys)
        pairs = [
            pair
            for pair in self._pairs
            if not keys >= {row_key(identity((text,))) for text in (pair.first, pair.second)}
        ]
        self._pairs = pairs or self._pairs
        vars(self).pop("eval_examples", None)
        return bool(pairs)

    def judge(self, logits: np.ndarray, baseline: np.ndarray, *, by_labels: bool) -> Predictions:
        found = self._collection
        if not by_labels:  # of the rows that were not trained on
            rows = slice(found.held_out) if found.held_out else slice(-len(self._queries), None)
            return Predictions(logits[rows], baseline[rows])
        if found.pairs:
            scores = self.thresholded_scores(logits, baseline)
            labels = np.array([pair.score for pair in self._pairs])
            return Predictions(scores.model, scores.baseline, labels)
        judgements = ranking.stack_judgements([query.gains for query in self._queries])
        return Predictions(*self._rankings(logits, baseline), judgements)

    def thresholded_scores(self, logits: np.ndarray, baseline: np.ndarray) -> Scores:
        """Returns the similarity of each pair, or of each query to some near and far documents."""
        rows = np.arange(len(baseline))
        first, second = rows[::2], rows[1::2]
        if not self._collection.pairs:
            count = len(self._searched)
            nearest = self._search(baseline, baseline, self._baseline_similarity)[:, 0]
            others = np.random.default_rng(0).integers(count, size=len(nearest))
            first, second = np.tile(rows[count:], 2), np.concatenate([nearest, others])
        return Scores(
            "similarities",
            ranking.similarities(logits[first], logits[second], self._embedder.similarity),
            ranking.similarities(baseline[first], baseline[second], self._baseline_similarity),
        )

    def _search(
        self, queries_of: np.ndarray, documents_of: np.ndarray, similarity: str
    ) -> np.ndarray:
        count = len(self._searched)
        barred = [query.own_document for query in self._queries]
        return ranking.search(queries_of[count:], documents_of[:count], similarity, barred)

    def _rankings(self, logits: np.ndarray, baseline: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the model's and the baseline's, each from its own index."""
        return (
            self._search(logits, logits, self._embedder.similarity),
            self._search(baseline, baseline, self._baseline_similarity),
        )

    def _warn_of_other_vectors(self, logits: np.ndarray, baseline: np.ndarray) -> None:
        if problem := damage.collapsed_vectors(logits, baseline):
            self._reporter.warn(f"The compressed model {problem}. Do not ship it.", USELESS_MODEL)
        elif damage.vectors_have_moved(logits, baseline):
            self._reporter.warn(
                "The model's vectors point elsewhere than the baseline's, so the old index is "
                "lost: every document would have to be embedded again. Choose a milder recipe.",
                "vectors_moved",
            )

    def score(self, logits: np.ndarray, baseline_logits: np.ndarray) -> Metrics:
        self._warn_of_other_vectors(logits, baseline_logits)
        if self._collection.pairs:
            return {}
        after, before = self._rankings(logits, baseline_logits)
        on_old_index = self._search(logits, baseline_logits, self._baseline_similarity)
        metrics = self._neighbour_metrics(after, before)
        metrics["top10_overlap_old_index"] = float(self._overlaps(on_old_index, before).mean())
        if self._is_judged:
            judgements = ranking.stack_judgements([query.gains for query in self._queries])
            metrics |= Paired(ranking.NDCG, on_old_index, before, judgements).summary(OLD_INDEX)
        return metrics

    def changed_rows(self, logits: np.ndarray, baseline: np.ndarray) -> list[dict[str, Any]] | None:
        if self._collection.pairs:
            return None
        ours, theirs = self._rankings(logits, baseline)
        return self._changed_queries(ours, theirs, lambda _: range(len(self._searched)))

    def further_drops(self) -> list[str]:
        return [f"{OLD_INDEX}_drop"] if self._is_judged and not self._collection.pairs else []

    def findings(self, metrics: Metrics) -> list[str]:
        lines = super().findings(metrics)
        if "top10_overlap_old_index" in metrics:
            lines.append(
                "If you keep your index, and embed only the queries with this model, a query keeps "
                f"{metrics['top10_overlap_old_index']:.0%} of them."
            )
        if OLD_INDEX in metrics:
            lines.append(
                f"nDCG@10 is {metrics['baseline_ndcg_at_10']:.3f} for the baseline, "
                f"{metrics['ndcg_at_10']:.3f} if this model embeds the documents again, and "
                f"{metrics[OLD_INDEX]:.3f} on the old index."
            )
        if not self.usual_role and any(map(self._embedder.prompts.get, ("query", "document"))):
            lines.append("It needs its prompts, which encode_query and encode_document add.")
        return lines

    def timed_examples(self) -> Sequence[Example]:
        if self._collection.pairs:
            return self.eval_examples
        documents = sample(self._searched, TIMED_SAMPLE, self._config.seed)
        return self._rows(document=[document.text for document in documents])

    def timed_queries(self) -> Sequence[Example]:
        return self.eval_examples[-min(len(self._queries) or TIMED_SAMPLE, TIMED_SAMPLE) :]

    @classmethod
    def for_serving(cls, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Self:
        task = cls.__new__(cls)
        task._checkpoint = checkpoint
        has_own_file = (checkpoint.folder / TOKENIZER_FILE).exists()
        width = checkpoint.config.get("hidden_size") or checkpoint.config.get("dim")
        is_plain = not takes_messages(sentence_folder.encoder_settings(checkpoint.folder))
        if settings.get("one_row_at_a_time") and has_own_file and width and is_plain:
            # transformers would import torch, which takes more memory than the model.
            task._tokenizer = FileTokenizer(checkpoint.folder)
            task._embedder = Embedder(checkpoint, width)
        else:
            task._load_embedder({})
        origin = Origin.find(checkpoint.folder)
        task._role = settings.get("role") or (origin and origin.usual_role) or "document"
        return task

    def _request_size(self) -> int:
        """A request says what its text is only where queries and documents have other prompts."""
        return 1 + (self._embedder.prompts["query"] != self._embedder.prompts["document"])

    def serve(self, engine: Engine, row: Sequence[Any]) -> dict[str, Any]:
        text, *rest = request_texts(row, self._request_size())
        if self._request_size() > 1 and not (rest and rest[0] in self._embedder.prompts):
            raise UserError('Each row should be a text, and then "query", "document" or "default".')
        inputs = self.collate(self._rows(**{rest[0] if rest else self._role: [text]}))
        vectors = self.read_outputs(engine.infer(engine.adapt(inputs)), inputs)
        return {"embedding": vectors[0].tolist()}

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        """A document is embedded with its title, and a long file in passages, as a job does."""
        if is_documents(path):
            return passage_requests(path, data, self._passages)
        table = open_texts(path, data, columns.ALL_NAMES)
        body = find_column(table, data, "text_column") or columns.named(table, columns.BODY)
        body = body or columns.named(table, columns.QUERY) or text_columns(table, data, 1)[0]
        title = columns.title_column(table, body)
        if self._request_size() > 1:
            table.notes.append(f"Each text gets the {self._role} prompt (--role).")
        return Requests.of_columns(table, [title, body] if title else [body])

    def predict(
        self, engine: Engine, rows: Sequence[Sequence[Any]], batch_size: int
    ) -> Iterator[Sequence[Any]]:
        examples = list(self._rows(**{self._role: [" ".join(row).strip() for row in rows]}))
        for vector in infer_rows(self, engine, examples, batch_size).astype(np.float64):
            yield [vector.round(DECIMALS).tolist()]

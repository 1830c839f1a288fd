"""A score for a query and a passage together, as a cross-encoder gives it."""

import json
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from runner.checkpoints import heads, sentence_folder, students
from runner.config import DataConfig
from runner.core.errors import UnsupportedError, UserError
from runner.data.batching import infer_rows
from runner.data.requests import Requests, open_texts, pair_requests
from runner.data.retrieval import columns
from runner.data.retrieval.made_up import shortened
from runner.data.retrieval.rows import Shape
from runner.data.text import Texts
from runner.data.tokens import TokenizedRows
from runner.measure.scores import CONCORDANCE, rmse
from runner.plugins import Checkpoint, Engine, Example, Predictions, Scores, Serving
from runner.plugins.task import Tensor
from runner.records.result import Metrics
from runner.runtime.chat_input import ChatInput, takes_messages, without_messages
from runner.tasks.retrieval import metrics as ranking
from runner.tasks.retrieval.task import TIMED_SAMPLE, SearchTask
from runner.tasks.supervised.text import TextTask
from runner.tasks.tokenized import REQUIREMENTS, request_texts, rows_to_check

AUTO_CLASS = TextTask.auto_class
ACTIVATION = "activation_fn"  # in sentence-transformers' settings
ONLY_FOR_TORCH = "keep_in_fp32_modules"  # with this setting, CrossEncoder refuses OpenVINO
QUERY_TOKENS = 64  # for which a passage leaves room, or a third of a short row
TRAINING_PAIRS = 1500
TRANSFER_PAIRS = (4, 4000)  # for each of algorithm.spans_per_row: for each document, and in all
PAIRS_PER_QUERY = 2
SHORTENED_SHARE = 0.7  # of the made-up pairs' passages, since short pairs are quick to learn from
LOSS_WEIGHT = 20  # brings the scores' error level with distillation's error in the hidden states
USUAL_SPREAD = 4  # of a cross-encoder's logits


class Reranking(SearchTask):
    export_task = "text-classification"
    likeness_metric = CONCORDANCE
    search_recipes = ("distil_1_5x_int8", "distil_2x_int8")
    serving = Serving("string", {"score": 0.5}, REQUIREMENTS)
    most_queries, made_up_query_count, pairs_are_queries = 500, 100, True
    texts_per_row = 2

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        config = checkpoint.config
        outputs = len(config.get("id2label") or range(config.get("num_labels", 2)))
        has_one_output = outputs == 1 and checkpoint.has_architecture("ForSequenceClassification")
        return has_one_output or (
            heads.is_cross_encoder(checkpoint) and not TextTask.takes_checkpoint(checkpoint)
        )

    @classmethod
    def default_student(cls, baseline: Checkpoint) -> str | None:
        return students.RERANKERS.get(students.for_text(baseline) or "")

    def _is_meant(self, shape: Shape) -> bool:
        checkpoint = self._checkpoint
        is_named = re.search("rerank|cross-encoder", Path(checkpoint.name).name, re.IGNORECASE)
        is_for_search = bool(is_named) or heads.is_cross_encoder(checkpoint)
        is_corpus = shape.kind == "texts" and shape.doubt is None
        return shape.kind == "queries" or (is_corpus and is_for_search)

    def _load_model_files(self, lengths: Mapping[str, int]) -> None:
        from runner.checkpoints.classifier import head_labels

        checkpoint = self._checkpoint
        if heads.is_embedder(checkpoint):
            raise UserError(f"{checkpoint.name} is an embedder. Say model.task=text_embedding.")
        self._modules = sentence_folder.read_modules(checkpoint.modules_folder)
        for module in self._modules:
            if module.kind != "Transformer":
                raise sentence_folder.unsupported(checkpoint.name, module)
        self._head = head_labels(checkpoint, AUTO_CLASS) or []
        if len(self._head) != 1:
            raise UnsupportedError(
                f"A reranker is a sequence classifier with one output, and {checkpoint.name} has "
                f"{len(self._head) or 'no such head'}. Give a trained cross-encoder."
            )
        self._load_tokenizer(lengths)

    def _load_tokenizer(self, lengths: Mapping[str, int]) -> None:
        checkpoint = self._checkpoint
        self._encoder_settings = sentence_folder.encoder_settings(checkpoint.folder)
        self._load_preprocessor(lengths, self._encoder_settings.get("max_seq_length"))
        file = checkpoint.modules_folder / sentence_folder.SETTINGS_FILE
        self._settings = settings = sentence_folder.read_settings(file)
        prompts = settings.get("prompts") or {}
        self._prompt = prompts.get(settings.get("default_prompt_name")) or ""
        settings.pop(ONLY_FOR_TORCH, None)
        self._chat = None
        if takes_messages(self._encoder_settings):
            self._chat = ChatInput(self._tokenizer, self._encoder_settings)

    def _suit_the_data(self) -> None:
        """Finds each query's candidates. They keep the corpus's order, which breaks ties."""
        from runner.tasks.reranking.bm25 import best_matches

        found, count = self._collection, self._config.data.candidates
        candidates = [query.candidates for query in self._queries]
        if not found.lists_candidates:
            documents, queries = (
                [one.text for one in part] for part in (self._searched, self._queries)
            )
            matches = zip(self._queries, best_matches(documents, queries, count + 1), strict=True)
            candidates = [
                [n for n in best if n != query.own_document][:count] for query, best in matches
            ]
            self._reporter.note(f"BM25's best {count} documents are reranked (data.candidates).")
        self._candidates = list(map(sorted, candidates))

    def _evaluation_rows(self) -> TokenizedRows:
        pairs = zip(self._queries, self._candidates, strict=True)
        documents = self._collection.documents
        return self._pairs([(query.text, documents[n].text) for query, own in pairs for n in own])

    def _training_rows(self) -> TokenizedRows:
        documents, generator = self._collection.documents, random.Random(self._config.seed)
        given = [
            (query.text, documents[number].text)
            for query in self._training_queries
            for number in generator.sample(query.candidates, min(len(query.candidates), 4))
            if self._may_train_on(documents[number].text)
        ]
        count = min(TRAINING_PAIRS, PAIRS_PER_QUERY * len(self._training_documents))
        queries = [query.text for query in self._training_queries if not query.candidates]
        queries += self._made_up_queries(max(count - len(given), 0) // PAIRS_PER_QUERY, "training")
        return self._pairs(given + self._with_hard_passages(queries, generator))

    def transfer_examples(self, per_row: int) -> list[Example]:
        each, most = TRANSFER_PAIRS
        count = per_row * min(each * len(self._training_documents), most)
        queries = self._made_up_queries(count // PAIRS_PER_QUERY, "transfer")
        generator = random.Random(self._config.seed + 1)
        return list(
            self._pairs(
                [
                    (
                        query,
                        shortened(text, generator)
                        if generator.random() < SHORTENED_SHARE
                        else text,
                    )
                    for query, text in self._with_hard_passages(queries, generator)
                ]
            )
        )

    def _with_hard_passages(self, queries: Sequence[str], generator: random.Random) -> list[Texts]:
        """Pairs each query with documents that BM25 would hand to the reranker."""
        from runner.tasks.reranking.bm25 import best_matches

        texts = [document.text for document in self._training_documents]
        matches = best_matches(texts, queries, self._config.data.candidates) if queries else []
        # The order of the best matches decides a ranking, so they are drawn most often.
        return [
            (query, texts[found[place]])
            for query, found in zip(queries, matches, strict=True)
            for place in {int(len(found) * generator.random() ** 2) for _ in range(PAIRS_PER_QUERY)}
        ]

    def _pairs(self, pairs: Sequence[Texts]) -> TokenizedRows:
        case = str.lower if self._encoder_settings.get("do_lower_case") else str
        if self._chat:
            rows = [(case(self._prompt), "", *map(case, pair)) for pair in pairs]
            return self._tokenize(rows, self._chat)
        return self._tokenize([(case(self._prompt + query), case(text)) for query, text in pairs])

    def _reserved_tokens(self) -> int:
        query = min(QUERY_TOKENS, self._tokenizer.model_max_length // 3)
        return int(self._pairs([("a", "a")])[0].length + query)

    def check_source(self) -> None:
        from runner.checkpoints import source_library

        documents, limit = self._collection.documents, self._tokenizer.model_max_length
        texts = [documents[number].text for number in self._candidates[0]]
        pairs = [(self._queries[0].text, texts[n]) for n in rows_to_check(list(map(len, texts)))]
        ours, name = np.concatenate(self._own_outputs(self._pairs(pairs))), self._checkpoint.name
        with self._unless_its_library_fails("sentence-transformers"):
            theirs = source_library.cross_encoder_logits(self._checkpoint, pairs, limit)
            source_library.require_same([ours], [theirs], name, "sentence-transformers")

    def load_network(self) -> Any:
        from runner.checkpoints.classifier import load_classifier

        changes = self._padding_config()
        return load_classifier(self._checkpoint, AUTO_CLASS, self._head, changes, new_head=False)

    def for_checkpoint(self, checkpoint: Checkpoint) -> Self:
        """A student learns the baseline's logits, so it needs the baseline's activation too."""
        other = super().for_checkpoint(checkpoint)
        if not checkpoint.ir_folder:
            other._settings.pop(ACTIVATION, None)
            if self._modules and ACTIVATION in self._settings:
                # CrossEncoder reads the settings only if they say that they are its own.
                other._settings["model_type"] = "CrossEncoder"
                other._settings[ACTIVATION] = self._settings[ACTIVATION]
                if not other._modules:
                    other._modules = self._modules
                    other._encoder_settings = without_messages(self._encoder_settings)
        return other

    def save_preprocessor(self, folder: Path) -> None:
        """Also keeps the files that tell CrossEncoder its activation, prompt and length."""
        super().save_preprocessor(folder)
        if modules := self._modules:
            length = {"max_seq_length": self._tokenizer.model_max_length}
            listed = [{"idx": 0, "name": "0", "path": "", "type": modules[0].type}]
            files = {
                sentence_folder.MODULES_FILE: listed,
                sentence_folder.SETTINGS_FILE: self._settings,
                sentence_folder.ENCODER_FILE: self._encoder_settings | length,
            }
            for name, content in files.items():
                (folder / name).write_text(json.dumps(content, indent=2) + "\n")

    def to_predictions(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0]

    def teacher_divergence(
        self, logits: Tensor, teacher: Tensor, temperature: float, inputs: Mapping[str, Tensor]
    ) -> Tensor:
        """Matches the scores, and not just their order, so that thresholds still hold."""
        spread = teacher.var(correction=0).clamp(min=0.02 * teacher.square().mean() + 1e-8)
        return LOSS_WEIGHT * (logits - teacher).square().mean() / spread

    def sensitivity_terms(self, logits: Tensor) -> Tensor:
        return (2 * LOSS_WEIGHT) ** 0.5 * logits / USUAL_SPREAD

    def judge(self, logits: np.ndarray, baseline: np.ndarray, *, by_labels: bool) -> Predictions:
        if not by_labels:
            sizes = list(map(len, self._candidates))
            return Predictions(
                logits[:, 0], baseline[:, 0], None, np.arange(len(sizes)).repeat(sizes)
            )
        # By a document's place among its query's candidates. The others come after those.
        gains = []
        for query, own in zip(self._queries, self._candidates, strict=True):
            places = dict.fromkeys([*own, *query.gains])
            gains.append({place: query.gains.get(one, 0) for place, one in enumerate(places)})
        return Predictions(
            self._rank(logits), self._rank(baseline), ranking.stack_judgements(gains)
        )

    def _rank(self, logits: np.ndarray) -> np.ndarray:
        ends = np.cumsum(list(map(len, self._candidates)))
        return np.stack(list(map(ranking.top_ranks, np.split(logits[:, 0], ends[:-1]))))

    def score(self, logits: np.ndarray, baseline_logits: np.ndarray) -> Metrics:
        ranks, baseline_ranks = self._rank(logits), self._rank(baseline_logits)
        return self._neighbour_metrics(ranks, baseline_ranks) | {
            "score_shift": float(np.mean(logits - baseline_logits)),
            "score_rmse": rmse(logits, baseline_logits),
            "score_spread": float(baseline_logits.std()),
        }

    def thresholded_scores(self, logits: np.ndarray, baseline: np.ndarray) -> Scores:
        return Scores("scores", logits[:, 0], baseline[:, 0])

    def _candidate_counts(self) -> np.ndarray:
        return np.array(list(map(len, self._candidates)))

    def changed_rows(self, logits: np.ndarray, baseline: np.ndarray) -> list[dict[str, Any]]:
        ours, theirs = self._rank(logits), self._rank(baseline)
        return self._changed_queries(ours, theirs, self._candidates.__getitem__)

    def findings(self, metrics: Metrics) -> list[str]:
        return [
            *super().findings(metrics),
            f"Its logits differ from the baseline's by {metrics['score_shift']:+.2f} on average "
            f"and by {metrics['score_rmse']:.2f} in root mean square. The baseline's have a "
            f"standard deviation of {metrics['score_spread']:.2f}.",
        ]

    def timed_queries(self) -> Sequence[Example]:
        return self.eval_examples[:TIMED_SAMPLE]

    @classmethod
    def for_serving(cls, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Self:
        task = cls.__new__(cls)
        task._checkpoint = checkpoint
        task._load_tokenizer({})
        return task

    def serve(self, engine: Engine, row: Sequence[Any]) -> dict[str, Any]:
        if len(texts := request_texts(row, 2)) != 2:
            raise UserError("Each row should be a query and a passage.")
        return {
            "score": float(engine.infer(engine.adapt(self.collate(self._pairs([texts]))))[0, 0])
        }

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        table = open_texts(path, data, columns.ALL_NAMES)
        return pair_requests(table, data, columns.QUERY, columns.PASSAGE)

    def predict(
        self, engine: Engine, rows: Sequence[Sequence[Any]], batch_size: int
    ) -> Iterable[Sequence[Any]]:
        examples = list(self._pairs(list(map(tuple, rows))))
        return list(infer_rows(self, engine, examples, batch_size).tolist())

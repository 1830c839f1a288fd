"""Compares two taggers entity by entity."""

from typing import TYPE_CHECKING, Any

import numpy as np

from runner.data.batching import PADDING_LOGIT
from runner.plugins import ClassCounts, Comparison, Predictions, Scores
from runner.records.result import Metrics
from runner.tasks.token_classification import entities
from runner.tasks.token_classification.reader.sentences import Sentence
from runner.tasks.token_classification.word_tags import word_codes
from runner.tasks.windowed.model import WindowedModel
from runner.tasks.windowed.predictor import by_row

if TYPE_CHECKING:
    from runner.tasks.token_classification.task import TokenClassification


class EntityComparison(Comparison):
    task: "TokenClassification"
    model: WindowedModel

    def predictions(self, *, by_labels: bool) -> Predictions:
        """Gives an entry for each word, so that no entity is lost at the edge of a window."""
        sentences, covered = self.task.eval_units, self.model.covered
        chosen = [number for number, one in enumerate(sentences) if one.tags or not by_labels]
        groups = np.repeat(chosen, [len(sentences[number].spans) for number in chosen])

        def keys(logits: np.ndarray) -> np.ndarray:
            by_token = by_row(self.task.to_predictions(logits), covered)
            codes = [word_codes(sentences[n], covered[n], by_token[n]) for n in chosen]
            return entities.entity_keys(np.concatenate(codes), groups)

        labels = None
        if by_labels:
            true = np.concatenate([self.task.true_codes(sentences[number]) for number in chosen])
            labels = entities.entity_keys(true, groups)
        return Predictions(keys(self.logits), keys(self.baseline_logits), labels, groups)

    def _by_kind(self) -> dict[str, list[np.ndarray]]:
        """Returns the model's, the baseline's and the true entities of each type."""
        found = self.predictions(by_labels=self.task.is_labelled)
        true = found.baseline if found.labels is None else found.labels
        return {
            kind: [entities.of_kind(keys, number) for keys in (found.model, found.baseline, true)]
            for number, kind in enumerate(self.task.tagset.kinds[1:], 1)
        }

    def further_metrics(self) -> Metrics:
        if not self.task.is_labelled:
            return {}
        metrics: Metrics = {}
        for kind, (predicted, baseline, true) in self._by_kind().items():
            if true.any():
                name = "".join(one if one.isalnum() or one in "-." else "_" for one in kind)
                metrics[f"f1/{name}"] = entities.F1(predicted, true)
                metrics[f"baseline_f1/{name}"] = entities.F1(baseline, true)
                metrics[f"entities/{name}"] = int(np.count_nonzero(true))
        return metrics

    def class_counts(self) -> dict[str, ClassCounts]:
        return {kind: ClassCounts.of(*keys) for kind, keys in self._by_kind().items()}

    def thresholded_scores(self) -> Scores:
        is_token = self.baseline_logits[..., 0] != PADDING_LOGIT
        return Scores.of_softmax(self.logits[is_token], self.baseline_logits[is_token])

    def changed_rows(self) -> list[dict[str, Any]]:
        sentences = self.task.eval_units
        found = self.predictions(by_labels=False)
        ends = np.cumsum([len(sentence.spans) for sentence in sentences])[:-1]
        changed = []
        for sentence, before, after in zip(
            sentences, np.split(found.baseline, ends), np.split(found.model, ends), strict=True
        ):
            if (before != after).any():
                codes = self.task.true_codes(sentence)
                true = entities.entity_keys(codes, np.zeros(len(codes)))
                row = {
                    "row": str(sentence.place),
                    "text": sentence.text,
                    "label": self._shown(sentence, true),
                    "baseline_prediction": self._shown(sentence, before),
                    "prediction": self._shown(sentence, after),
                }
                changed.append(row)
        return changed

    def _shown(self, sentence: Sentence, keys: np.ndarray) -> str:
        found = self.task.tagset.entities_of(sentence, keys)
        return "; ".join(f"{entity['type']}: {entity['text']}" for entity in found)

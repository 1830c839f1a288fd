"""Reads tagged sentences, fits their tags to a model's, and trains on each word's first token."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.checkpoints.vision.description import numbered_labels
from runner.core.errors import UserError
from runner.data.spans import MIN_WORDS, SHARE_OF_ROW
from runner.data.tables import Place
from runner.data.unlabelled import read_unlabelled
from runner.data.words import WORD
from runner.plugins import (
    UNLABELLED,
    Checkpoint,
    Example,
    Recipes,
    Tensor,
    Wording,
)
from runner.records.result import Result
from runner.tasks.token_classification import entities
from runner.tasks.token_classification.comparison import EntityComparison
from runner.tasks.token_classification.entities import UNTAGGED
from runner.tasks.token_classification.predictor import Tagger
from runner.tasks.token_classification.reader.sentences import (
    Sentence,
    read_sentences,
)
from runner.tasks.token_classification.reader.tags import parse_tags
from runner.tasks.token_classification.tagset import Tagset
from runner.tasks.token_classification.word_tags import first_tokens, shares_a_token
from runner.tasks.windowed.task import Windowed
from runner.tasks.windowed.windows import Covered

AUTO_CLASS = "AutoModelForTokenClassification"
LOSS_WEIGHT = 5  # most tokens are plainly outside any entity, so their mean divergence is small


class TaggerWording(Wording):
    snippet = Path(__file__).with_name("snippet.py.jinja")
    agreement = "The two models' entities agree with an F1 of {:.1%}."

    def snippet_values(self, result: Result) -> Mapping[str, Any]:
        return {"word_pattern": WORD.pattern}


class TokenClassification(Windowed):
    predictor_class = Tagger
    comparison_class = EntityComparison
    architecture = "ForTokenClassification"
    quality_metrics = (entities.F1, entities.PRECISION, entities.RECALL)
    likeness_metric = entities.AGREEMENT
    unit_name = "sentences"
    extra_keys = ("data.unlabelled",)
    # A tagger was often trained on other text, so the labels settle what it is unsure of.
    recipes = Recipes(usual_length=54, label_weight=4 * LOSS_WEIGHT)
    wording = TaggerWording()

    def _find_head(self, checkpoint: Checkpoint) -> list[str] | None:
        from runner.checkpoints.classifier import head_labels

        return head_labels(checkpoint, AUTO_CLASS) if self.recognises(checkpoint) else None

    def _read(self, head: list[str] | None) -> tuple[list[Sentence], list[Sentence]]:
        config = self.config
        train, evaluation, names = read_sentences(config.data, self.reporter, config.seed)
        known = {sentence.identity for sentence in [*train, *evaluation]}
        texts = read_unlabelled(config, 1, known, self.reporter)
        place = Place(str(config.data.unlabelled), 0)
        self.unlabelled_units = [Sentence.of_text(text, place) for (text,) in texts]
        if head and head == numbered_labels(len(head)):
            head = self._names_for_a_numbered_head(names, len(head))
        train, evaluation = (
            [self._named(one, names or head) for one in part] for part in (train, evaluation)
        )
        places: dict[str, Place] = {}
        for sentence in [*train, *evaluation]:
            for word, tag in enumerate(sentence.tags or ()):
                places.setdefault(tag, sentence.place_of(word))
        self._data_tags = parse_tags(places)
        if types := sorted({tag.kind for tag in self._data_tags.values()} - {""}):
            self.reporter.note(f"Entity types in the data: {', '.join(types)}.")
        kinds = {tag.kind.casefold() for tag in parse_tags(head or ()).values()}
        lacking = [
            name for name, tag in self._data_tags.items() if tag.kind.casefold() not in kinds
        ]
        if head and lacking and config.finetune.enabled is not True:
            message = (
                f"{places[lacking[0]]} has the tag {lacking[0]!r}, which {self._baseline.name} "
                f"lacks. Its tags are: {', '.join(head[:40])}. Correct the tag, or rename its "
                "type with 'data.label_map={PERSON:PER}'."
            )
            if not self._baseline.ir_folder:
                message += " Or train a new head, with finetune.enabled=true."
            raise UserError(message)
        self._needs_new_head = not head or bool(lacking)
        self.labels = self._new_labels(train) if self._needs_new_head else head or []
        self.tagset = Tagset(self.labels)
        self._outputs_by_code = self.tagset.outputs_by_code()
        return train, evaluation

    def _names_for_a_numbered_head(self, names: list[str], count: int) -> list[str]:
        mapped = self.config.data.class_map or {}
        names = names or [mapped[str(n)] for n in range(count) if str(n) in mapped]
        if len(names) != count:
            raise UserError(
                f"{self._baseline.name} has no names for its {count} tags, so it cannot tell "
                "entities apart. Name them in the id2label of its config.json."
            )
        return names

    def _named(self, sentence: Sentence, names: Sequence[str] | None) -> Sentence:
        """Replaces tags that are numbers with their names, and applies `data.label_map`."""
        renamed = self.config.data.label_map or {}

        def name_of(word: int, tag: str) -> str:
            if tag.isdecimal() and tag not in renamed:
                if int(tag) >= len(names or ()):
                    raise UserError(
                        f"{sentence.place_of(word)} has the tag {tag}, and neither the data nor "
                        "the model has a name for it. Write the tags' names, or give them as "
                        "'data.label_map={0:O,1:B-PER,2:I-PER}'."
                    )
                tag = (names or [])[int(tag)]
            if tag in renamed:
                return renamed[tag] or "O"
            if tag[1:2] in ("-", "_") and tag[2:] in renamed:
                return "O" if renamed[tag[2:]] in (None, "O") else f"{tag[:2]}{renamed[tag[2:]]}"
            if tag[-2:-1] in ("-", "_") and tag[:-2] in renamed:
                return "O" if renamed[tag[:-2]] in (None, "O") else f"{renamed[tag[:-2]]}{tag[-2:]}"
            return tag

        tags = [name_of(*pair) for pair in enumerate(sentence.tags or ())]
        return replace(sentence, tags=tags or None)

    def _new_labels(self, train: Sequence[Sentence]) -> list[str]:
        if not any(self._data_tags[tag].kind for one in train for tag in one.tags or ()):
            raise UserError(
                "The model has no head for tags, and the training sentences have no entities to "
                "train one on. Give tagged training sentences."
            )
        self._announce_new_head()
        kinds = {tag.kind.casefold(): tag.kind for tag in self._data_tags.values()}
        if "" not in kinds:  # every word has a tag of its own
            return sorted(self._data_tags)
        return [
            "O",
            *(f"{p}-{kind}" for kind in sorted(filter(None, kinds.values())) for p in "BI"),
        ]

    def true_codes(self, sentence: Sentence) -> np.ndarray:
        return np.array([self.tagset.code(*self._data_tags[tag]) for tag in sentence.tags or ()])

    def texts_of(self, unit: Sentence) -> tuple[str, ...]:
        return (unit.text,)

    def window_labels(self, unit: Sentence, covered: Covered, predictor: Any) -> list[Any]:
        if not unit.tags:
            return [UNLABELLED] * len(covered.windows)
        firsts, by_token = first_tokens(unit, covered), np.full(len(covered.offsets), UNTAGGED)
        tagged = (firsts >= 0) & ~shares_a_token(unit, covered, firsts)
        by_token[firsts[tagged]] = entities.as_bioes(self.true_codes(unit))[tagged]
        return [
            (*[UNTAGGED] * window.position, *by_token[window.start : window.end].tolist())
            for window in covered.windows
        ]

    def load_network(
        self, checkpoint: Checkpoint, config_changes: dict[str, Any], head_order: list[int] | None
    ) -> Any:
        from runner.checkpoints.classifier import load_classifier

        return load_classifier(
            checkpoint,
            AUTO_CLASS,
            self.labels,
            config_changes,
            new_head=head_order is None,
            head_order=head_order,
        )

    def stack_labels(self, examples: Sequence[Example]) -> np.ndarray:
        labels = np.full((len(examples), max(row.length for row in examples)), UNTAGGED)
        for stacked, row in zip(labels, examples, strict=True):
            stacked[: len(row.label)] = row.label
        return labels

    def to_predictions(self, logits: np.ndarray) -> np.ndarray:
        return self.tagset.codes_of(logits)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        tagged = labels != UNTAGGED
        classes = labels.new_tensor(self._outputs_by_code)[labels[tagged]]
        chances = logits[:, : labels.shape[1]][tagged].log_softmax(-1)
        return -chances.gather(1, classes[:, None]).sum() / max(len(classes), 1)

    def teacher_divergence(
        self, logits: Tensor, teacher: Tensor, temperature: float, inputs: Mapping[str, Tensor]
    ) -> Tensor:
        present = inputs["attention_mask"] == 1
        return LOSS_WEIGHT * super().teacher_divergence(
            logits[present], teacher[present], temperature, inputs
        )

    def unit_labels(self) -> list[Any]:
        return [tuple(one.tags) if one.tags else UNLABELLED for one in self.eval_units]

    def transfer_units(self, units: Sequence[Sentence], per_row: int) -> list[Sentence]:
        generator, spans = random.Random(self.config.seed), []
        seen = self.held_out | {sentence.identity for sentence in self.train_units}
        for sentence in (one for one in units for _ in range(per_row)):
            words = sentence.spans
            length = max(round(len(words) * generator.uniform(*SHARE_OF_ROW)), MIN_WORDS)
            words = words[generator.randint(0, max(len(words) - length, 0)) :][:length]
            start, text = words[0][0], sentence.text[words[0][0] : words[-1][1]]
            moved = [(first - start, last - start) for first, last in words]
            span = Sentence(text, moved, sentence.place, is_split=sentence.is_split)
            if span.identity not in seen:
                seen.add(span.identity)
                spans.append(span)
        return [*spans, *self.unlabelled_units]

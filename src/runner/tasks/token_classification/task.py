"""A tag for each word, from which entities follow."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from runner.checkpoints.vision.description import numbered_labels
from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.batching import PADDING_LOGIT
from runner.data.requests import Requests
from runner.data.spans import MIN_WORDS, SHARE_OF_ROW
from runner.data.tables import Place
from runner.data.unlabelled import read_unlabelled
from runner.plugins import (
    UNLABELLED,
    Checkpoint,
    ClassCounts,
    Engine,
    Example,
    Predictions,
    Scores,
    Serving,
)
from runner.plugins.task import Tensor
from runner.records.result import Metrics
from runner.tasks.token_classification import entities
from runner.tasks.token_classification.entities import UNTAGGED
from runner.tasks.token_classification.reader.sentences import (
    Sentence,
    read_sentences,
    sentence_requests,
)
from runner.tasks.token_classification.reader.tags import parse_tags
from runner.tasks.tokenized import REQUIREMENTS, request_texts
from runner.tasks.windowed.task import Windowed
from runner.tasks.windowed.windows import Covered, cover

AUTO_CLASS = "AutoModelForTokenClassification"
# What a word is trained towards if the head lacks its BIOES prefix, in order of preference.
STAND_INS = {"O": "O", "B": "BIS", "I": "IBS", "E": "EIBS", "S": "SBI"}
LOSS_WEIGHT = 5  # most tokens are plainly outside any entity, so their mean divergence is small
ANSWER = {"entities": [{"type": "PER", "text": "Ada", "start": 0, "end": 3}]}


class TokenClassification(Windowed):
    export_task, architecture = "token-classification", "ForTokenClassification"
    quality_metrics = (entities.F1, entities.PRECISION, entities.RECALL)
    likeness_metric = entities.AGREEMENT
    unit_name = "sentences"
    usual_length = 54
    takes_unlabelled_file = True
    # A tagger was often trained on other text, so the labels settle what it is unsure of.
    label_weight = 4 * LOSS_WEIGHT
    serving = Serving("string", ANSWER, REQUIREMENTS)

    def _find_head(self) -> list[str] | None:
        from runner.checkpoints.classifier import head_labels

        checkpoint = self._checkpoint
        return head_labels(checkpoint, AUTO_CLASS) if self.recognises(checkpoint) else None

    def _read(self) -> tuple[list[Sentence], list[Sentence]]:
        config, head = self._config, self._head
        train, evaluation, names = read_sentences(config.data, self._reporter, config.seed)
        known = {sentence.identity for sentence in [*train, *evaluation]}
        texts = read_unlabelled(config, 1, known, self._reporter)
        place = Place(str(config.data.unlabelled), 0)
        self._unlabelled_units = [Sentence.of_text(text, place) for (text,) in texts]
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
            self._reporter.note(f"Entity types in the data: {', '.join(types)}.")
        kinds = {tag.kind.casefold() for tag in parse_tags(head or ()).values()}
        lacking = [
            name for name, tag in self._data_tags.items() if tag.kind.casefold() not in kinds
        ]
        if head and lacking and config.finetune.enabled is not True:
            retrain = " Or train a new head, with finetune.enabled=true."
            raise UserError(
                f"{places[lacking[0]]} has the tag {lacking[0]!r}, which {self._checkpoint.name} "
                f"lacks. Its tags are: {', '.join(head[:40])}. Correct the tag, or rename its "
                "type with 'data.label_map={PERSON:PER}'."
                + retrain
                * (not self._checkpoint.ir_folder)
            )
        self.needs_new_head = not head or bool(lacking)
        self._use_labels(self._new_labels(train) if self.needs_new_head else head or [])
        return train, evaluation

    def _names_for_a_numbered_head(self, names: list[str], count: int) -> list[str]:
        mapped = self._config.data.class_map or {}
        names = names or [mapped[str(n)] for n in range(count) if str(n) in mapped]
        if len(names) != count:
            raise UserError(
                f"{self._checkpoint.name} has no names for its {count} tags, so it cannot tell "
                "entities apart. Name them in the id2label of its config.json."
            )
        return names

    def _named(self, sentence: Sentence, names: Sequence[str] | None) -> Sentence:
        """Replaces tags that are numbers with their names, and applies `data.label_map`."""
        renamed = self._config.data.label_map or {}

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

    def _use_labels(self, labels: list[str]) -> None:
        self.labels, tags = labels, parse_tags(labels)
        spelled = {tags[name].kind.casefold(): tags[name].kind for name in labels}
        self._kinds = ["", *filter(None, spelled.values())]
        self._numbers = {kind.casefold(): number for number, kind in enumerate(self._kinds)}
        self._codes = np.array([self._code(*tags[name]) for name in labels])
        self._classes = np.zeros(len(self._kinds) * len(entities.PREFIXES), np.int64)  # by code
        for kind in self._kinds:
            for prefix, others in STAND_INS.items() if kind else [("O", "O")]:
                wanted = (self._codes == self._code(other, kind) for other in others)
                self._classes[self._code(prefix, kind)] = next(
                    (w.argmax() for w in wanted if w.any()), 0
                )

    def _code(self, prefix: str, kind: str) -> int:
        return entities.code(self._numbers[kind.casefold()], prefix)

    def _true_codes(self, sentence: Sentence) -> np.ndarray:
        return np.array([self._code(*self._data_tags[tag]) for tag in sentence.tags or ()])

    def _cover(self, units: Sequence[Sentence]) -> list[Covered]:
        words = [sentence.spans if sentence.is_split else None for sentence in units]
        return list(cover(self._tokenizer, [sentence.text for sentence in units], words=words))

    def _texts_of(self, unit: Sentence) -> tuple[str, ...]:
        return (unit.text,)

    def _window_labels(self, unit: Sentence, covered: Covered) -> list[Any]:
        if not unit.tags:
            return [UNLABELLED] * len(covered.windows)
        firsts, by_token = _first_tokens(unit, covered), np.full(len(covered.offsets), UNTAGGED)
        tagged = (firsts >= 0) & ~_shares_a_token(unit, covered, firsts)
        by_token[firsts[tagged]] = entities.as_bioes(self._true_codes(unit))[tagged]
        return [
            (*[UNTAGGED] * window.position, *by_token[window.start : window.end].tolist())
            for window in covered.windows
        ]

    def load_network(self) -> Any:
        from runner.checkpoints.classifier import load_classifier

        return load_classifier(
            *(self._checkpoint, AUTO_CLASS, self.labels),
            self._padding_config() | {"problem_type": None},
            new_head=self.needs_new_head,
            head_order=self._head_order,
        )

    def stack_labels(self, examples: Sequence[Example]) -> np.ndarray:
        labels = np.full((len(examples), max(row.length for row in examples)), UNTAGGED)
        for stacked, row in zip(labels, examples, strict=True):
            stacked[: len(row.label)] = row.label
        return labels

    def to_predictions(self, logits: np.ndarray) -> np.ndarray:
        return np.where(logits[..., 0] == PADDING_LOGIT, 0, self._codes[logits.argmax(-1)])

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        tagged = labels != UNTAGGED
        classes = labels.new_tensor(self._classes)[labels[tagged]]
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
        return [tuple(one.tags) if one.tags else UNLABELLED for one in self._eval_units]

    def judge(self, logits: np.ndarray, baseline: np.ndarray, *, by_labels: bool) -> Predictions:
        """Gives an entry for each word, so that no entity is lost at the edge of a window."""
        chosen = [n for n, one in enumerate(self._eval_units) if one.tags or not by_labels]
        units = [(self._eval_units[number], self._covered[number]) for number in chosen]
        groups = np.repeat(chosen, [len(sentence.spans) for sentence, _ in units])

        def keys(outputs: np.ndarray) -> np.ndarray:
            parts = self._by_unit(self.to_predictions(outputs))
            codes = [_word_codes(*unit, parts[n]) for n, unit in zip(chosen, units, strict=True)]
            return entities.entity_keys(np.concatenate(codes), groups)

        labels = None
        if by_labels:
            true = np.concatenate([self._true_codes(sentence) for sentence, _ in units])
            labels = entities.entity_keys(true, groups)
        return Predictions(keys(logits), keys(baseline), labels, groups)

    def score(self, logits: np.ndarray, baseline_logits: np.ndarray) -> Metrics:
        if not self.has_labels(self.eval_examples):
            return {}
        found, metrics = self.judge(logits, baseline_logits, by_labels=True), dict[str, Any]()
        for number, kind in list(enumerate(self._kinds))[1:]:
            ours, theirs, true = (
                entities.of_kind(np.asarray(keys), number)
                for keys in (found.model, found.baseline, found.labels)
            )
            if true.any():
                name = "".join(one if one.isalnum() or one in "-." else "_" for one in kind)
                metrics[f"f1/{name}"] = entities.F1(ours, true)
                metrics[f"baseline_f1/{name}"] = entities.F1(theirs, true)
                metrics[f"entities/{name}"] = int(np.count_nonzero(true))
        return metrics

    def thresholded_scores(self, logits: np.ndarray, baseline: np.ndarray) -> Scores:
        is_token = baseline[..., 0] != PADDING_LOGIT
        return Scores.of_softmax(logits[is_token], baseline[is_token])

    def count_classes(self, logits: np.ndarray, baseline: np.ndarray) -> dict[str, ClassCounts]:
        found = self.judge(logits, baseline, by_labels=self.has_labels(self.eval_examples))
        keys = (
            found.model,
            found.baseline,
            found.baseline if found.labels is None else found.labels,
        )
        return {
            kind: ClassCounts.of(*(entities.of_kind(one, number) for one in keys))
            for number, kind in list(enumerate(self._kinds))[1:]
        }

    def changed_rows(self, logits: np.ndarray, baseline: np.ndarray) -> list[dict[str, Any]]:
        def shown(sentence: Sentence, keys: np.ndarray) -> str:
            return "; ".join("{type}: {text}".format(**e) for e in self._entities(sentence, keys))

        found, changed = self.judge(logits, baseline, by_labels=False), []
        ends = np.cumsum([len(sentence.spans) for sentence in self._eval_units])[:-1]
        both = (np.split(keys, ends) for keys in (found.baseline, found.model))
        for sentence, before, after in zip(self._eval_units, *both, strict=True):
            if (before != after).any():
                codes = self._true_codes(sentence)
                true = entities.entity_keys(codes, np.zeros(len(codes)))
                keys = {"label": true, "baseline_prediction": before, "prediction": after}
                cells = {name: shown(sentence, one) for name, one in keys.items()}
                changed.append({"row": str(sentence.place), "text": sentence.text} | cells)
        return changed

    def transfer_examples(self, per_row: int) -> list[Example]:
        generator, spans = random.Random(self._config.seed), []
        seen = self._held_out | {sentence.identity for sentence in self._train_units}
        for sentence in (one for one in self._train_units for _ in range(per_row)):
            words = sentence.spans
            length = max(round(len(words) * generator.uniform(*SHARE_OF_ROW)), MIN_WORDS)
            words = words[generator.randint(0, max(len(words) - length, 0)) :][:length]
            start, text = words[0][0], sentence.text[words[0][0] : words[-1][1]]
            moved = [(first - start, last - start) for first, last in words]
            span = Sentence(text, moved, sentence.place, is_split=sentence.is_split)
            if span.identity not in seen:
                seen.add(span.identity)
                spans.append(span)
        units = [*spans, *self._unlabelled_units]
        return self._examples(units, self._cover(units))

    @classmethod
    def for_serving(cls, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Self:
        task, names = cls.__new__(cls), checkpoint.config["id2label"]
        task._checkpoint = checkpoint
        task._use_labels([names[key] for key in sorted(names, key=int)])
        task._load_preprocessor({})
        return task

    def serve(self, engine: Engine, row: Sequence[Any]) -> dict[str, Any]:
        ((found,),) = self.predict(engine, [request_texts(row, 1)], 1)
        return {"entities": found}

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        return sentence_requests(path, data)

    def predict(
        self, engine: Engine, rows: Sequence[Sequence[Any]], batch_size: int
    ) -> Iterator[Sequence[Any]]:
        """A text gets its entities, and a list of words an IOB2 tag for each."""
        place = Place("row", 1)
        sentences = [
            Sentence.of_text(one, place) if isinstance(one, str) else Sentence.of_words(one, place)
            for (one,) in rows
        ]
        for (given,), unit in zip(rows, self._infer(engine, sentences, batch_size), strict=True):
            codes = _word_codes(*unit[:2], self.to_predictions(unit[2]))
            keys = entities.entity_keys(codes, np.zeros(len(codes)))
            yield [self._entities(unit[0], keys) if isinstance(given, str) else self._tags(keys)]

    def _entities(self, sentence: Sentence, keys: np.ndarray) -> list[dict[str, Any]]:
        found = []
        for word in np.flatnonzero(keys):
            kind, length = divmod(int(keys[word]), entities.LONGEST)
            start, end = sentence.spans[word][0], sentence.spans[word + length - 1][1]
            text = sentence.text[start:end]
            found.append({"type": self._kinds[kind], "text": text, "start": start, "end": end})
        return found

    def _tags(self, keys: np.ndarray) -> list[str]:
        tags = ["O"] * len(keys)
        for word in np.flatnonzero(keys):
            kind, length = divmod(int(keys[word]), entities.LONGEST)
            name = self._kinds[kind]
            tags[word : word + length] = [f"B-{name}", *[f"I-{name}"] * (length - 1)]
            if name in self.labels and "O" not in self.labels:  # such as a part of speech
                tags[word] = name
        return tags


def _first_tokens(sentence: Sentence, covered: Covered) -> np.ndarray:
    """Returns each word's first token, or -1 for a word that the tokenizer drops."""
    starts, ends = np.reshape(sentence.spans, (-1, 2)).T
    firsts = np.searchsorted(covered.offsets[:, 1], starts, "right")
    token_starts = np.append(covered.offsets[:, 0], len(sentence.text))
    return np.where(token_starts[firsts] < ends, firsts, -1)


def _shares_a_token(sentence: Sentence, covered: Covered, firsts: np.ndarray) -> np.ndarray:
    """Says of each word whether its first token begins in the word before, as it may in Chinese."""
    token_starts = np.append(covered.offsets[:, 0], len(sentence.text))[firsts]
    earlier_ends = [0, *(end for _, end in sentence.spans)][:-1]
    return np.asarray(token_starts < earlier_ends)


def _word_codes(sentence: Sentence, covered: Covered, by_window: np.ndarray) -> np.ndarray:
    """Takes each word's tag from the window in which it is furthest from an edge."""
    count = len(covered.offsets)
    codes, margins = np.zeros(count + 1, np.int64), np.full(count, -1)  # the last is for no token
    for window, found in zip(covered.windows, by_window, strict=True):
        tokens = np.arange(window.start, window.end)
        margin = np.minimum(tokens - window.start, window.end - 1 - tokens)
        better = tokens[margin > margins[tokens]]
        codes[better] = found[better - window.start + window.position]
        margins[tokens] = np.maximum(margin, margins[tokens])
    firsts = _first_tokens(sentence, covered)
    return entities.spread_over_parts(codes[firsts], _shares_a_token(sentence, covered, firsts))

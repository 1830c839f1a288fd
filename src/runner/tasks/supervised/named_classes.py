"""Maps the data's labels to a head's named outputs, or checks that they can train a new head."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from runner.checkpoints import heads
from runner.core.errors import UserError
from runner.data.label_mapping import LabelMapping, is_numbered_like, map_labels
from runner.data.labels import normalise
from runner.tasks.supervised.task import Supervised, shown

Labelled = Sequence[tuple[str, object]]  # each label in some rows, with its row's place


class NamedClasses(Supervised):
    def _map_labels(
        self, train: Labelled, evaluation: Labelled, data: Any, head: list[str] | None
    ) -> bool:
        """Sets `labels`, and returns whether they need a new head.

        `data` has the data set's own names for its labels, and `head` the model's.
        """
        counts = Counter(label for label, _ in [*train, *evaluation])
        label_map = self.config.data.class_map
        mapping = map_labels(counts, head, label_map, data.class_names)
        if self._baseline.state_dict and label_map is None and is_numbered_like(head, mapping):
            # A state dict has no names, but both libraries' loaders number the folders so.
            mapping = replace(mapping, fits_head=True)
            self.reporter.warn(
                "The weights do not name their classes, so the data's are taken in alphabetical "
                "order. Check the printed mapping, and set data.label_map if it is wrong.",
                "label_order_assumed",
            )
        if self._baseline.ir_folder and not mapping.fits_head:
            self._refuse_other_labels([*evaluation, *train], head or [])
        self._indices, self.labels = mapping.indices, mapping.classes
        needs_new_head = not mapping.fits_head
        if needs_new_head:
            self.labels = [_as_spelled(label, data.spellings) for label in self.labels]
        if counts and not mapping.is_imagenet:
            self._show_labels(mapping, counts, data.spellings)
        elif counts:
            self.reporter.note(f"The data's {len(counts)} labels are classes of ImageNet.")
        if needs_new_head:
            self._check_new_classes(train, evaluation)
        elif 0 < (used := len(set(mapping.indices.values()))) < len(mapping.classes):
            fact = f"The data has {used} of the model's {len(mapping.classes)} classes."
            advice = "Check the printed label mapping, and set data.label_map if it is wrong."
            if mapping.is_imagenet:
                self.reporter.note(fact)
            else:
                self.reporter.warn(f"{fact} {advice}", "classes_missing")
        return needs_new_head

    def _show_labels(
        self, mapping: LabelMapping, counts: Counter[str], spellings: Mapping[str, str]
    ) -> None:
        self.reporter.note(f"Labels: {shown(_described(mapping, counts, spellings))}")

    def _refuse_other_labels(self, rows: Labelled, head: Sequence[str]) -> None:
        known = set(map(normalise, head))
        label, place = next((row for row in rows if row[0] not in known), rows[0])
        raise UserError(
            f"{place} has the label {label!r}, which {self._baseline.name} does not predict. "
            f"Its classes are {shown(head)} Correct the label, or map each of the data's labels "
            "with data.label_map."
        )

    def _check_new_classes(self, train: Labelled, evaluation: Labelled) -> None:
        # A typo or a spreadsheet's total row must not become a class, or cost the model its head.
        indices, head = self._indices, self._head_names
        sizes = Counter(indices[label] for label, _ in [*train, *evaluation])
        for label, place in [*train, *evaluation]:
            if sizes[indices[label]] == 1:
                raise UserError(
                    f"{place} has the label {label!r}, which no other row has. "
                    "Correct or remove it, or merge it into another with data.label_map."
                )
        if len(trained := {indices[label] for label, _ in train}) < 2:
            if head is None and heads.is_embedder(self._baseline):
                raise UserError(
                    f"{self._baseline.name} is an embedder, and the training rows have too few "
                    "classes to make a classifier from it. Give two or more, or compress it as it "
                    "is: model.task=text_embedding."
                )
            why = "has no head for the data's labels" if head else "has no classification head"
            raise UserError(
                f"The model {why}, and the training rows have {len(trained)} class(es), too few to "
                "train one. Give labelled training rows of at least two, or set data.label_map."
            )
        advice = " If your labels name the same classes, map them with data.label_map"
        if head and len(head) == len(self.labels) <= 3 and all(map(str.isalnum, indices)):
            pairs = ",".join(f"{label}:{index}" for label, index in indices.items())
            advice += f", such as 'data.label_map={{{pairs}}}' if that is their order"
        self._announce_new_head(f"a new head for {len(self.labels)} classes", f"{advice}.")
        for label, place in evaluation:
            if indices[label] not in trained:
                raise UserError(
                    f"{place} has the label {label!r}, which no training row has. "
                    "Correct it, or merge it into another with data.label_map."
                )


def _as_spelled(label: str, spellings: Mapping[str, str]) -> str:
    """A new head's classes take the data's letter case."""
    spelled = spellings.get(label, label)
    return spelled if spelled.lower() == label else label


def _described(
    mapping: LabelMapping, counts: Counter[str], spellings: Mapping[str, str]
) -> list[str]:
    """Returns each label with its share of the rows, and its class where that has another name."""
    lines, total = [], counts.total()
    for label, index in sorted(mapping.indices.items(), key=lambda item: item[1]):
        name, spelled = mapping.classes[index], spellings.get(label, label)
        mapped = spelled if normalise(name) == label else f"{spelled} -> {name}"
        lines.append(f"{mapped} ({counts[label]} rows, {counts[label] / total:.0%})")
    return lines

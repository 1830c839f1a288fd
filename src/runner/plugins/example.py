"""A row as one model takes it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

UNLABELLED = -1


@dataclass(frozen=True)
class Example:
    """One row, ready for `Predictor.collate`."""

    features: Any  # JSON, since cache keys are made from it
    length: int  # rows of like length are batched together
    label: Any = UNLABELLED  # a class's index, or else a tuple, so that a score of -1 is a label
    source: Any = field(default=None, compare=False)  # what is read on demand, such as an image

    @property
    def is_labelled(self) -> bool:
        return bool(self.label != UNLABELLED)


def has_labels(examples: Iterable[Example]) -> bool:
    return any(example.is_labelled for example in examples)

"""Detects labels that are not exclusive classes: sets of labels, and scores."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from runner.core.errors import UnsupportedError

DECIMAL = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?")
MOST_RATINGS = 11  # as from 0 to 5 stars in halves. More numbers with fractions are scores
SEPARATORS = (r"\s*[,;|]\s*", r"\s*[+/&]\s*|\s+")  # the second kind is also common inside a name
ESCAPE = "If each of these values is a class of its own, list them in data.label_map."


def refuse_other_tasks(labels: Mapping[str, object]) -> None:
    """`labels` has the place of each label's first row."""
    if are_scores(labels):
        label = next(label for label in labels if not label.lstrip("+-").isdigit())
        raise UnsupportedError(
            f"{labels[label]} has the label {label!r}, one of {len(labels)} different numbers. "
            f"Predicting a score is regression, which is not supported. {ESCAPE}"
        )
    if lists := _label_lists(labels):
        raise multi_label_error(labels[lists[0]], lists[0], f" {ESCAPE}")


def multi_label_error(place: object, cell: object, advice: str = "") -> UnsupportedError:
    return UnsupportedError(
        f"{place} has a list of labels, {cell!r:.80}. That is multi-label classification, which "
        f"is not supported. Give one label for each row.{advice}"
    )


def are_scores(labels: Collection[str]) -> bool:
    has_fractions = not all(label.lstrip("+-").isdigit() for label in labels)
    return len(labels) > MOST_RATINGS and has_fractions and all(map(DECIMAL.fullmatch, labels))


def _label_lists(labels: Collection[str]) -> list[str]:
    """The labels that are made of other labels."""
    if all(map(DECIMAL.fullmatch, labels)) and not any(label.count(",") for label in labels):
        return []
    for fewest, separator in enumerate(SEPARATORS, 1):
        parts = {label: _split(label, separator) for label in labels}
        alone = {names[0] for names in parts.values() if len(names) == 1}
        lists = [label for label, names in parts.items() if len(names) > 1]
        if len(of_known := [label for label in lists if alone.issuperset(parts[label])]) >= fewest:
            return of_known
        # No label need come alone. But one that comes first in a list and later in another is
        # not a level of a hierarchy, as in "positive, strong".
        places = Counter(
            name for name, _ in {(n, i) for one in lists for i, n in enumerate(parts[one])}
        )
        if (
            fewest == 1
            and len(lists) > 2
            and 2 * sum(n > 1 for n in places.values()) >= len(places)
        ):
            return lists
    return []


def _split(label: str, separator: str) -> list[str]:
    """Also a list as Python or JSON writes it."""
    return [name.strip("'\"") for name in re.split(separator, label.strip("[](){} ,"))]

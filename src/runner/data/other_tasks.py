"""Detects labels that are not exclusive classes: sets of labels, and scores."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from runner.core.errors import OtherTaskError
from runner.data.labels import MISSING_MARKS, NO_LABEL, normalise
from runner.data.tables.names import SCORE_NAMES
from runner.data.tables.table import Table

DECIMAL = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?")
MOST_RATINGS = 11  # as from 0 to 5 stars in halves. More numbers with fractions are scores
SEPARATORS = (r"\s*[,;|]\s*", r"\s*[+/&]\s*|\s+")  # the second kind is also common inside a name
ESCAPE = "If each of these values is a class of its own, list them in data.label_map."
FLAGS = {"0": False, "1": True, "false": False, "true": True, "no": False, "yes": True}


def detect_from_columns(table: Table, advice: str) -> None:
    """Raises OtherTaskError if a table with no column of classes has another kind of label."""
    if len(flags := flag_columns(table)) > 1:
        evidence = f"{table.source} has a 0/1 column for each of {', '.join(flags[:6])}."
        raise OtherTaskError("multi_label_classification", evidence, advice)
    for name in table.columns:
        if name.casefold() in SCORE_NAMES and are_scores(set(filter(None, table.sample(name)))):
            evidence = f"{table.source} has scores in the column {name!r}."
            raise OtherTaskError("text_regression", evidence, advice)


def detect_from_labels(labels: Mapping[str, object]) -> None:
    """Raises OtherTaskError for scores or lists. `labels` has each label's first place."""
    if are_scores(set(labels) - MISSING_MARKS):
        label = next(label for label in labels if not label.lstrip("+-").isdigit())
        evidence = f"{labels[label]} has the label {label!r}, one of {len(labels)} numbers."
        raise OtherTaskError("text_regression", evidence, ESCAPE)
    if lists := find_lists(labels)[0]:
        raise multi_label_error(labels[lists[0]], lists[0], ESCAPE)


def multi_label_error(place: object, cell: object, advice: str = "") -> OtherTaskError:
    evidence = f"{place} has a list of labels, {cell!r:.80}."
    return OtherTaskError("multi_label_classification", evidence, advice)


def flag_columns(table: Table) -> list[str]:
    """Returns the columns that hold only 0 and 1, or their spellings."""
    found = {name: set(map(normalise, table.sample(name))) - {None} for name in table.columns}
    return [name for name, values in found.items() if values and values <= {*FLAGS, NO_LABEL}]


def are_scores(labels: Collection[str]) -> bool:
    has_fractions = not all(label.lstrip("+-").isdigit() for label in labels)
    return len(labels) > MOST_RATINGS and has_fractions and all(map(DECIMAL.fullmatch, labels))


def find_lists(labels: Collection[str]) -> tuple[list[str], str]:
    """Returns the labels that are made of other labels, and the pattern that separates those."""
    if all(map(DECIMAL.fullmatch, labels)) and not any(label.count(",") for label in labels):
        return [], SEPARATORS[0]
    for fewest, separator in enumerate(SEPARATORS, 1):
        parts = {label: split_list(label, separator) for label in labels}
        alone = {names[0] for names in parts.values() if len(names) == 1}
        lists = [label for label, names in parts.items() if len(names) > 1]
        if len(of_known := [label for label in lists if alone.issuperset(parts[label])]) >= fewest:
            return of_known, separator
        # No label need come alone. But one that comes first in a list and later in another is
        # not a level of a hierarchy, as in "positive, strong".
        positions = {(name, place) for one in lists for place, name in enumerate(parts[one])}
        moves = [count > 1 for count in Counter(name for name, _ in positions).values()]
        if fewest == 1 and len(lists) > 2 and 2 * sum(moves) >= len(moves):
            return lists, separator
    return [], SEPARATORS[0]


def split_list(label: str, separator: str) -> list[str]:
    """Splits a cell, which may also be a list as Python or JSON writes it."""
    if re.fullmatch(r"\[.*\]|\(.*\)|\{.*\}", label):
        quoted = re.findall(r"""'([^']*)'|"([^"]*)\"""", label)
        return list(map("".join, quoted)) or re.split(separator, label[1:-1].strip(" ,"))
    return re.split(separator, label.strip(" ,"))

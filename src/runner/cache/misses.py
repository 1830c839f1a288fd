"""Says why a stage is not reused, by comparing what shapes it with the nearest stored entry."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from runner.core import digests

Parts = dict[str, str]  # a digest of each thing that shapes an entry, by its name
MOST_NAMED = 4
EARLIER_RESULT = "the result of "
WORDS = {
    "checkpoint": "the checkpoint",
    "examples": "the training rows",
    "derived_rows": "the unlabelled rows",
    "calibration": "the calibration rows",
    "probes": "the inputs on which the export is checked",
    "shapes": "the timed lengths",
    "algorithms": "the algorithms",
    "labels": "the labels",
    "new_head": "whether the model gets a new head",
    "finetune": "whether the model is fine-tuned",
    "allows_unused_weights": "whether unused weights are allowed",
    "int8": "the int8 settings",
    "stateful": "whether the model keeps its KV cache",
    "bf16": "the precision of training",
    "code": "the code",
    "libraries": "a library's version",
    "cpu": "the CPU",
}


def parts_of(shaped_by: Mapping[str, Any]) -> Parts:
    values = defaultdict(list)
    for name, value in _leaves("", shaped_by):
        values[name].append(value)
    return {name: digests.of_values(own)[:12] for name, own in values.items()}


def what_changed(parts: Parts, stored: Iterable[Parts]) -> str | None:
    """Returns None if nothing is stored to compare with."""
    differences = (
        [name for name in parts | other if parts.get(name) != other.get(name)] for other in stored
    )
    # Such an entry is of another model, or an earlier stage has already said what changed.
    related = (
        names
        for names in differences
        if not any(name == "task" or name.startswith(EARLIER_RESULT) for name in names)
    )
    if not (names := min(related, key=len, default=[])):
        return None
    shown = [WORDS.get(name, name) for name in names[:MOST_NAMED]]
    return ", ".join(shown) + " and more" * bool(names[MOST_NAMED:])


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Names each value by its own key, which for a setting is the word that the user typed."""
    if isinstance(value, Mapping) and name not in ("libraries", "cpu", "checkpoint"):
        for key, inner in value.items():
            yield from _leaves(str(key), inner)
    elif isinstance(value, list | tuple) and value:
        for inner in value:
            yield from _leaves(name, inner)
    else:
        yield name, value

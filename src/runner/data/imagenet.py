"""Finds an ImageNet class from its WordNet id or from any of its names."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from runner.core.errors import UserError

WORDNET_ID = re.compile(r"(n\d{8})(?:[\W_].*)?")  # perhaps with the name after it
NAMELESS = re.compile(r"(label_|n)?\d+", re.IGNORECASE)
SUBSETS = {
    1000: "imagenet-1k",
    11821: "imagenet-12k",
    21841: "imagenet-22k",
    21843: "imagenet-21k-goog",
}

# By index in a head: the WordNet id, and the names with commas between them.
Classes = dict[int, tuple[str, str]]


def imagenet_indices(labels: Collection[str], head: Sequence[str]) -> dict[str, int]:
    """Returns each label's index in an ImageNet head that has them all, and else nothing."""
    if not (labels and (classes := _classes(head))):
        return {}
    by_id = {wordnet_id: {index} for index, (wordnet_id, _) in classes.items()}
    by_main_name, by_synonym = defaultdict(set), defaultdict(set)
    for index, (_, names) in classes.items():
        for name in (names, names.partition(",")[0], head[index]):
            by_main_name[_plain(name)].add(index)
        for name in names.split(","):
            by_synonym[_plain(name)].add(index)

    def candidates(label: str) -> set[int]:
        if match := WORDNET_ID.fullmatch(label):
            return by_id.get(match[1], set())
        return by_main_name.get(_plain(label)) or by_synonym.get(_plain(label), set())

    found = {label: candidates(label) for label in sorted(labels)}
    if not all(found.values()):
        return {}
    for label, indices in found.items():
        if len(indices) > 1:
            choices = ", ".join("{} ({})".format(*classes[index]) for index in sorted(indices))
            raise UserError(
                f"ImageNet has several classes named {label!r}: {choices}. Use the WordNet id in "
                "place of that name, or map it with data.label_map."
            )
    return {label: min(indices) for label, indices in found.items()}


def is_imagenet(head: Sequence[str]) -> bool:
    return bool(_classes(head))


def wordnet_ids(class_names: Sequence[str]) -> list[str] | None:
    """Returns the WordNet ids of a data set's classes, if those are ImageNet's in order."""
    if any(map(NAMELESS.fullmatch, class_names)) or len(_classes(class_names)) < len(class_names):
        return None
    return [wordnet_id for wordnet_id, _ in _classes(class_names).values()]


def _classes(head: Sequence[str]) -> Classes:
    """Returns an ImageNet head's classes. A head with no names is recognised by its size."""
    # Checkpoints that came from TensorFlow have one more class, before the others.
    offset = int(head[0].lower() == "background")
    if (subset := SUBSETS.get(len(head) - offset)) is None:
        return {}
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    classes = {
        index: (wordnet_id, info.label_name_to_description(wordnet_id))
        for index, wordnet_id in enumerate(info.label_names(), offset)
    }
    fitting = sum(
        _plain(names.partition(",")[0]) in _plain(head[index])
        or NAMELESS.fullmatch(head[index]) is not None
        for index, (_, names) in classes.items()
    )
    return classes if fitting >= 0.9 * len(classes) else {}


def _plain(name: str) -> str:
    return " ".join(re.sub(r"[\W_]+", " ", name.lower().replace("'", "")).split())

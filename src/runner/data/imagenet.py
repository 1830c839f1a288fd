"""Finds an ImageNet class from its WordNet id or from any of its names."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from runner.errors import UserError

WORDNET_ID = re.compile(r"(n\d{8})(?:[\W_].*)?")  # perhaps with the name after it
SUBSETS = {1000: "imagenet-1k", 11821: "imagenet-12k", 21841: "imagenet-22k"}
SUBSETS |= {21843: "imagenet-21k-goog"}


def imagenet_indices(labels: Collection[str], head: Sequence[str]) -> dict[str, int]:
    """Each label's index in this head. Empty unless it is ImageNet's and has them all."""
    # Checkpoints that came from TensorFlow have one more class, before the others.
    offset = int(head[0].lower() == "background")
    if not labels or (subset := SUBSETS.get(len(head) - offset)) is None:
        return {}
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    ids = {name: index + offset for index, name in enumerate(info.label_names())}
    lemmas = {index: info.label_name_to_description(name) for name, index in ids.items()}
    if not _describes(head, lemmas):
        return {}
    by_main_name, by_synonym = defaultdict(set), defaultdict(set)
    for index, names in lemmas.items():
        for name in (names, names.partition(",")[0], head[index]):
            by_main_name[_plain(name)].add(index)
        for name in names.split(","):
            by_synonym[_plain(name)].add(index)

    found = {}
    for label in labels:
        if wordnet := WORDNET_ID.fullmatch(label):
            found[label] = {ids[wordnet[1]]} if wordnet[1] in ids else set()
        else:
            found[label] = by_main_name.get(_plain(label)) or by_synonym.get(_plain(label), set())
    if not all(found.values()):
        return {}
    for label, indices in found.items():
        if len(indices) > 1:
            choices = [
                f"{name} ({lemmas[index]})" for name, index in ids.items() if index in indices
            ]
            raise UserError(
                f"ImageNet has several classes named {label!r}: {', '.join(choices)}. Use the "
                "WordNet id in place of that name, or map it with data.label_map."
            )
    return {label: min(indices) for label, indices in found.items()}


def _describes(head: Sequence[str], lemmas: dict[int, str]) -> bool:
    """Another data set may have 1,000 classes too. A head with no names is taken at its size."""
    first_names = {index: _plain(names.partition(",")[0]) for index, names in lemmas.items()}
    fitting = sum(
        first_names[index] in _plain(head[index])
        or re.fullmatch(r"(label_|n)?\d+", head[index].lower()) is not None
        for index in lemmas
    )
    return fitting >= 0.9 * len(lemmas)


def _plain(name: str) -> str:
    return " ".join(re.sub(r"[\W_]+", " ", name.lower().replace("'", "")).split())

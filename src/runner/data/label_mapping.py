"""Maps the data's labels to a head's classes: by name, or bare integers by index."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from runner.core.errors import UserError
from runner.data.imagenet import imagenet_indices, is_imagenet, wordnet_ids
from runner.data.labels import WHOLE_NUMBER, normalise

SMALL_SET_CLASSES = 100
OPPOSITES = (("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"), ("neg", "pos"))
NEGATIONS = ("not ", "not_", "not-", "non ", "non_", "non-", "no ", "no_")


@dataclass(frozen=True)
class LabelMapping:
    classes: list[str]
    indices: dict[str, int]  # by the data's label
    fits_head: bool
    is_imagenet: bool = False


def map_labels(
    found: Collection[str],
    head: Sequence[str] | None,
    label_map: Mapping[str, str] | None,
    class_names: Sequence[str] = (),
) -> LabelMapping:
    """`class_names` are the data set's own names for its integer labels."""
    names = {label: label for label in found}
    if label_map is not None:
        names = _apply(label_map, found, class_names)
    elif class_names:
        known = {str(index) for index in range(len(class_names))}
        if strays := sorted(set(found) - known):
            raise UserError(
                f"The data names {len(known)} classes, but has the label {strays[0]!r}. Correct "
                "it, or set data.label_map."
            )
        names = {label: class_names[int(label)] for label in found}
    keys = {label: str(normalise(name)) for label, name in names.items()}

    if head is not None and len(head) > 1:
        uses = Counter(map(normalise, head))
        by_name = {str(key): i for i, key in enumerate(map(normalise, head)) if uses[key] == 1}
        by_index = {str(index): index for index in range(len(head))}
        own_indices = {label: label for label in found}
        is_from_hub = bool(class_names) and label_map is None
        # By place, since ImageNet has two classes named crane, and each library its own spelling.
        ids = wordnet_ids(class_names) if is_from_hub else None
        in_imagenet = {label: ids[int(label)] for label in found} if ids else keys
        if is_from_hub and _mostly_equal(class_names, head):
            candidates = [(own_indices, by_index)]
        elif indices := imagenet_indices(set(in_imagenet.values()), head):
            indices = {label: indices[key] for label, key in in_imagenet.items()}
            return LabelMapping(list(head), indices, fits_head=True, is_imagenet=True)
        else:
            candidates = [(keys, by_name)]
            in_words = {_in_words(name): index for name, index in by_name.items()}
            if len(in_words) == len(by_name):
                candidates.append(({label: _in_words(keys[label]) for label in keys}, in_words))
            if label_map is not None or _are_indices_of(set(keys.values()), head):
                candidates.append((keys, by_index))
        for wanted, classes in candidates:
            if all(key in classes for key in wanted.values()):
                indices = {label: classes[key] for label, key in wanted.items()}
                return LabelMapping(list(head), indices, fits_head=True)

    # A data set's own order is kept, so that index n of the new head is its label n.
    order = {label: label for label in found} if class_names and label_map is None else keys
    ordered = {keys[label]: names[label] for label in sorted(found, key=lambda x: _rank(order[x]))}
    position = {key: index for index, key in enumerate(ordered)}
    indices = {label: position[key] for label, key in keys.items()}
    return LabelMapping(list(ordered.values()), indices, fits_head=False)


def _in_words(name: str) -> str:
    return name.replace("_", " ")


def match_head(classes: Sequence[str], head: Sequence[str] | None) -> list[int] | None:
    """Returns each class's index in another model's head, or None if their classes differ."""
    if head is None or len(head) != len(classes):
        return None
    ours, theirs = ([normalise(name) for name in names] for names in (classes, head))
    if ours != theirs and set(ours) == set(theirs) and len(set(ours)) == len(ours):
        return [theirs.index(name) for name in ours]
    if _mostly_equal(classes, head) or _are_numbered(ours) or _are_numbered(theirs):
        return list(range(len(head)))
    return None


def is_numbered_like(head: Sequence[str] | None, mapping: LabelMapping) -> bool:
    """Whether the head has no names for its classes, and as many as the data has."""
    if head is None or mapping.fits_head or len(head) != len(mapping.classes):
        return False
    return _are_numbered(list(map(normalise, head)))


def _are_indices_of(labels: Collection[str], head: Sequence[str]) -> bool:
    """Whether bare integers number this head's classes, and not a smaller set of their own."""
    if not all(label.isascii() and label.isdigit() for label in labels):
        return False
    numbers = set(map(int, labels))
    if not numbers or ({0, len(head) - 1} <= numbers and 2 * len(numbers) > len(head)):
        return True
    # A sample of ImageNet has gaps in its numbers, or nearly all of them. CIFAR-100 has neither.
    highest = max(numbers)
    is_scattered = highest > max(2 * len(numbers), SMALL_SET_CLASSES)
    return is_imagenet(head) and (is_scattered or highest >= 0.9 * len(head))


def _are_numbered(names: Sequence[str | None]) -> bool:
    return all(name in (str(index), f"label_{index}") for index, name in enumerate(names))


def _mostly_equal(names: Sequence[str], head: Sequence[str]) -> bool:
    """Whether the lists are the same, but for a few names in a thousand that are respelt."""
    same = sum(normalise(one) == normalise(other) for one, other in zip(names, head, strict=False))
    return len(names) == len(head) and same >= 0.99 * len(head)


def _apply(
    label_map: Mapping[str, str], found: Collection[str], class_names: Sequence[str]
) -> dict[str, str]:
    targets = {str(normalise(source)): target for source, target in label_map.items()}
    for index, name in enumerate(map(normalise, class_names)):  # an integer may go by its name
        if name in targets and not WHOLE_NUMBER.fullmatch(str(name)):
            targets.setdefault(str(index), targets[str(name)])
    for label in sorted(found):
        if label not in targets:
            raise UserError(
                f"The data has the label {label!r}, which data.label_map does not list. "
                f"List every label, also those that keep their name. It has: {', '.join(targets)}."
            )
    return {label: targets[label] for label in found}


def _rank(label: str) -> tuple[float, str]:
    return (int(label) if WHOLE_NUMBER.fullmatch(label) else math.inf, label)


def one_logit_classes(
    found: Collection[str],
    name: str | None,
    label_map: Mapping[str, str] | None,
    names: Sequence[str],
) -> list[str] | None:
    """Returns the negative and the positive class for a head whose one output has this name.

    `names` are the data set's own. The result is None unless it is clear which class is which.
    """
    targets = _apply(label_map, found, names).values() if label_map is not None else names or found
    classes = {str(normalise(target)) for target in targets}
    if (own := str(normalise(name))) in classes and len(classes) <= 2 and not own.isdigit():
        return [min(classes - {own}, default=f"not {own}"), own]
    pairs = [*OPPOSITES, *((f"{no}{one}", one) for one in classes for no in NEGATIONS)]
    return next((list(pair) for pair in pairs if classes <= set(pair)), None)

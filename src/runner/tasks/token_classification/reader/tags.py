"""What a tag's name means, in any of the usual schemes."""

import re
from collections.abc import Collection
from typing import NamedTuple

PREFIXED = re.compile(r"([BIESLUM])(?:[-_](.+))?", re.IGNORECASE)
SUFFIXED = re.compile(r"(.+)[-_]([BIES])")
TAG = re.compile(r"[Oo]|(?i:[BIESLUM])[-_]\S+|\S+-[BIES]")
SAME_PREFIXES = {"L": "E", "U": "S", "M": "I"}  # of BILOU and BMES


class Tag(NamedTuple):
    prefix: str  # one of O, B, I, E and S
    kind: str  # the entity's type


def parse_tags(names: Collection[str]) -> dict[str, Tag]:
    """A name with no prefix continues an entity or, in a set with no O, such as parts of speech,
    is one by itself."""
    bare = "I" if {"O", "o"} & {*names} else "S"
    tags, inside = {}, {*names} - {"O", "o"}
    are_suffixed = all(map(SUFFIXED.fullmatch, inside)) and not all(map(PREFIXED.fullmatch, inside))
    for name in names:
        match = PREFIXED.fullmatch(SUFFIXED.sub(r"\2-\1", name) if are_suffixed else name)
        if name in ("O", "o"):
            tags[name] = Tag("O", "")
        elif match and (match[2] or bare == "I"):
            prefix = match[1].upper()
            tags[name] = Tag(SAME_PREFIXES.get(prefix, prefix), match[2] or "entity")
        else:
            tags[name] = Tag(bare, name)
    return tags

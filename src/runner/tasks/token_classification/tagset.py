"""A model's tags, as the codes and the entities that they stand for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.data.batching import PADDING_LOGIT
from runner.tasks.token_classification import entities
from runner.tasks.token_classification.reader.sentences import Sentence
from runner.tasks.token_classification.reader.tags import parse_tags

# What a word is trained towards if the head lacks its BIOES prefix, in order of preference.
STAND_INS = {"O": "O", "B": "BIS", "I": "IBS", "E": "EIBS", "S": "SBI"}


class Tagset:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        tags = parse_tags(labels)
        spellings = {tags[name].kind.casefold(): tags[name].kind for name in labels}
        self.kinds = ["", *filter(None, spellings.values())]  # the entity types, from 1
        self._numbers = {kind.casefold(): number for number, kind in enumerate(self.kinds)}
        self._codes = np.array([self.code(*tags[name]) for name in labels])

    def code(self, prefix: str, kind: str) -> int:
        return entities.code(self._numbers[kind.casefold()], prefix)

    def outputs_by_code(self) -> np.ndarray:
        """Returns the output that is trained for each code."""
        outputs = np.zeros(len(self.kinds) * len(entities.PREFIXES), np.int64)
        for kind in self.kinds:
            for prefix, stand_ins in STAND_INS.items() if kind else [("O", "O")]:
                matches = (self._codes == self.code(other, kind) for other in stand_ins)
                best = next((match.argmax() for match in matches if match.any()), 0)
                outputs[self.code(prefix, kind)] = best
        return outputs

    def codes_of(self, logits: np.ndarray) -> np.ndarray:
        """Returns each token's likeliest code. Padding is outside any entity."""
        return np.where(logits[..., 0] == PADDING_LOGIT, 0, self._codes[logits.argmax(-1)])

    def entities_of(self, sentence: Sentence, keys: np.ndarray) -> list[dict[str, Any]]:
        found = []
        for word in np.flatnonzero(keys):
            kind, length = divmod(int(keys[word]), entities.LONGEST)
            start, end = sentence.spans[word][0], sentence.spans[word + length - 1][1]
            text = sentence.text[start:end]
            found.append({"type": self.kinds[kind], "text": text, "start": start, "end": end})
        return found

    def tags_of(self, keys: np.ndarray) -> list[str]:
        tags = ["O"] * len(keys)
        for word in np.flatnonzero(keys):
            kind, length = divmod(int(keys[word]), entities.LONGEST)
            name = self.kinds[kind]
            tags[word : word + length] = [f"B-{name}", *[f"I-{name}"] * (length - 1)]
            if name in self._labels and "O" not in self._labels:  # such as a part of speech
                tags[word] = name
        return tags

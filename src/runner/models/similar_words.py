"""Words that a text model takes to be alike, by its embeddings."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch

NEIGHBOURS = 30
COMMON_SHARE = 0.003  # of all words. One that is more common holds the sentence together
WORDS_AT_ONCE = 512


@torch.no_grad()
def similar_words(texts: Iterable[str], tokenizer: Any, network: Any) -> dict[str, list[str]]:
    """For each word of the texts that is one token, and is not among the most common."""
    spelled = tokenizer.batch_decode([[token] for token in range(tokenizer.vocab_size)])
    vocabulary = _single_tokens(map(str.strip, spelled), tokenizer)
    counts = Counter(word for text in texts for word in text.split())
    common = COMMON_SHARE * counts.total()
    wanted = _single_tokens((word for word in counts if counts[word] <= common), tokenizer)
    if not wanted or len(vocabulary) < 2:
        return {}
    table = network.get_input_embeddings().weight
    table = torch.nn.functional.normalize(table - table.mean(0), dim=1)
    words, candidates = list(vocabulary), table[list(vocabulary.values())]
    nearest = [
        (table[tokens] @ candidates.T).topk(min(NEIGHBOURS + 1, len(words))).indices[:, 1:]
        for tokens in torch.tensor(list(wanted.values())).split(WORDS_AT_ONCE)
    ]
    rows = torch.cat(nearest).tolist()
    return {word: [words[place] for place in row] for word, row in zip(wanted, rows, strict=True)}


def _single_tokens(words: Iterable[str], tokenizer: Any) -> dict[str, int]:
    letters = list(dict.fromkeys(filter(str.isalpha, words)))
    if not letters:
        return {}
    encoded = tokenizer([f" {word}" for word in letters], add_special_tokens=False)["input_ids"]
    return {
        word: ids[0]
        for word, ids in zip(letters, encoded, strict=True)
        if len(ids) == 1 and ids[0] != tokenizer.unk_token_id
    }

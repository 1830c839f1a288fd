"""How alike two lists of answers are in meaning."""

from collections.abc import Sequence

import torch

from runner.checkpoints import pretrained, tokenizers
from runner.checkpoints.weights import load_weights
from runner.plugins import Checkpoint


def cosines(embedder: Checkpoint, first: Sequence[str], second: Sequence[str]) -> list[float]:
    """Returns the cosine similarity of each pair of texts' mean-pooled embeddings."""
    if list(first) == list(second):
        return [1.0] * len(first)
    config, tokenizer = pretrained.load_config(embedder), tokenizers.load_tokenizer(embedder)
    network = load_weights(embedder, "AutoModel", config, lambda _, name: "pooler." in name)
    limit = tokenizers.token_limit(config, tokenizer)

    @torch.no_grad()
    def embed(text: str) -> torch.Tensor:
        inputs = tokenizer(text, truncation=True, max_length=limit, return_tensors="pt")
        return torch.as_tensor(network(**inputs).last_hidden_state[0].mean(0))

    return [
        1.0 if one == other else float(torch.cosine_similarity(embed(one), embed(other), dim=0))
        for one, other in zip(first, second, strict=True)
    ]

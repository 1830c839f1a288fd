"""Runs a checkpoint in the library that saved it, to check that our baseline is the same model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from runner.core.errors import UnsupportedError
from runner.plugins import Checkpoint

TOLERANCE = 1e-3  # of the largest output


class Text(NamedTuple):
    text: str
    role: str  # query, document or default
    prompt: str | None  # None: the one that the library chooses


def require_same(ours: Sequence[Any], theirs: Sequence[Any], name: object, library: str) -> None:
    for own, other in zip(map(np.asarray, ours), map(np.asarray, theirs), strict=True):
        if own.shape != other.shape:
            problem = f"have the shape {own.shape} in place of {other.shape}"
        elif (gap := np.abs(own - other).max() / max(np.abs(other).max(), 1e-6)) > TOLERANCE:
            problem = f"differ by {gap:.2g} of the largest"
        else:
            continue
        raise UnsupportedError(
            f"{name} gives other outputs here than in {library}: they {problem}. It has a setting "
            f"that only {library} applies, so any score would belong to another model. Remove "
            "that setting from its folder, or choose another checkpoint."
        )


def transformers_outputs(
    checkpoint: Checkpoint,
    auto_class: str,
    names: Sequence[str],
    rows: Sequence[Sequence[str]],
    max_length: int,
) -> list[np.ndarray]:
    import transformers

    trust = {"trust_remote_code": checkpoint.trust_remote_code}
    loader = getattr(transformers, auto_class)
    network = loader.from_pretrained(checkpoint.folder, dtype=torch.float32, **trust)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, **trust)
    outputs = []
    for row in rows:
        columns = ([text] for text in row)
        inputs = tokenizer(*columns, truncation=True, max_length=max_length, return_tensors="pt")
        with torch.no_grad():
            found = network(**inputs)
        parts = [found[name][0].numpy() for name in names]
        outputs.append(np.stack(parts, -1) if parts[1:] else parts[0])
    return outputs


def sentence_vectors(
    checkpoint: Checkpoint, texts: Sequence[Text], max_length: int
) -> list[np.ndarray]:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(checkpoint.modules_folder), **_options(checkpoint))
    model.max_seq_length = max_length
    encoders = {"query": model.encode_query, "document": model.encode_document}
    return [
        np.asarray(encoders.get(role, model.encode)(text, prompt=prompt))
        for text, role, prompt in texts
    ]


def cross_encoder_logits(
    checkpoint: Checkpoint, pairs: Sequence[Sequence[str]], max_length: int
) -> np.ndarray:
    from sentence_transformers import CrossEncoder

    folder = str(checkpoint.modules_folder)
    model = CrossEncoder(folder, max_length=max_length, **_options(checkpoint))
    return np.asarray(model.predict(pairs, batch_size=1, activation_fn=torch.nn.Identity()))


def _options(checkpoint: Checkpoint) -> Mapping[str, Any]:
    return {
        "device": "cpu",
        "local_files_only": True,
        "trust_remote_code": checkpoint.trust_remote_code,
        "model_kwargs": {"dtype": torch.float32},
    }

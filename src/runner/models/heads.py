"""Detects trained parts of a checkpoint's folder that a classifier would leave out."""

import json
from contextlib import suppress

from runner.core.errors import UnsupportedError, UserError
from runner.models.checkpoint import SETFIT_HEAD
from runner.plugins import Checkpoint

DISCARD = "To train a new head without it, say model.allow_unused_weights=true."
# The modules of a sentence-transformers folder that hold no weights besides the encoder's.
WEIGHTLESS_MODULES = ("Transformer", "Pooling", "Normalize")


def is_embedder(checkpoint: Checkpoint) -> bool:
    return (checkpoint.folder / "modules.json").exists() and not _is_setfit(checkpoint)


def refuse_embedder(checkpoint: Checkpoint, detail: str) -> UnsupportedError:
    return UnsupportedError(
        f"{checkpoint.name} is a sentence-transformers embedding model, and compressing an "
        "embedder (text_embedding) is not supported. To make a classifier from it, give rows "
        f"that are labelled with two or more classes. {detail}".strip()
    )


def parts_left_out(checkpoint: Checkpoint) -> list[str]:
    """Warnings about a folder's own head. Raises UserError for other trained modules."""
    warnings = []
    if _is_setfit(checkpoint):
        warnings.append(
            f"{checkpoint.name} is a SetFit model. Its own head ({SETFIT_HEAD}) is a pickle, and "
            "is not used: the baseline is its encoder with a new head."
        )
    if modules := _trained_modules(checkpoint):
        fact = (
            f"{checkpoint.name} has a trained sentence-transformers module that a classifier "
            f"does not use: {', '.join(modules)}."
        )
        if not checkpoint.allows_unused_weights:
            raise UserError(f"{fact} {DISCARD}")
        warnings.append(fact)
    return warnings


def own_class(checkpoint: Checkpoint, head: list[str] | None) -> list[str]:
    """Returns a warning if the head was saved from a class that cannot be loaded."""
    import transformers

    names = checkpoint.config.get("architectures") or ()
    unknown = [name for name in names if not hasattr(transformers, name)]
    if not (head and unknown) or checkpoint.adapter or checkpoint.trust_remote_code:
        return []
    return [
        f"{checkpoint.name} was saved from {unknown[0]}, a class that transformers does not have. "
        "Its head is loaded into the standard classifier, so check that the baseline's accuracy "
        "is the one that you know."
    ]


def _is_setfit(checkpoint: Checkpoint) -> bool:
    return any((checkpoint.folder / name).exists() for name in (SETFIT_HEAD, "config_setfit.json"))


def _trained_modules(checkpoint: Checkpoint) -> list[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        listed = json.loads((checkpoint.folder / "modules.json").read_bytes())
        kinds = {module["path"]: module["type"].rpartition(".")[2] for module in listed}
        return [
            f"{path} ({kind})" for path, kind in kinds.items() if kind not in WEIGHTLESS_MODULES
        ]
    return []

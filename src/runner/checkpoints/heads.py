"""Tells which head a checkpoint has, and the trained parts that a classifier would leave out."""

from runner.checkpoints.sentence_folder import (
    MODULES_FILE,
    SETTINGS_FILE,
    read_modules,
    read_settings,
)
from runner.core.errors import UserError
from runner.plugins import Checkpoint

SETFIT_HEAD = "model_head.pkl"  # never opened: that it exists is all that counts
DISCARD = "To train a new head without it, say model.allow_unused_weights=true."
# The modules of a sentence-transformers folder that hold no weights besides the encoder's.
WEIGHTLESS_MODULES = ("Transformer", "Pooling", "Normalize")


def can_classify_text(checkpoint: Checkpoint) -> bool:
    """Whether it is a text classifier, or a text encoder that can be given any head."""
    if checkpoint.state_dict or checkpoint.takes_waveforms:
        return False
    if checkpoint.has_architecture("ForSequenceClassification"):
        return True
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    is_text_encoder = checkpoint.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    has_no_head = not checkpoint.config.get("architectures") or any(
        map(checkpoint.has_architecture, ("Model", "ForMaskedLM", "ForPreTraining"))
    )
    return is_text_encoder and has_no_head


def is_embedder(checkpoint: Checkpoint) -> bool:
    folder = checkpoint.modules_folder
    is_listed = (folder / MODULES_FILE).exists() and not _is_setfit(checkpoint)
    return is_listed and not is_cross_encoder(checkpoint)


def is_cross_encoder(checkpoint: Checkpoint) -> bool:
    """Whether sentence-transformers saved it as a CrossEncoder."""
    marks = ("sbert_ce_default_activation_function", "sentence_transformers")
    kind = read_settings(checkpoint.modules_folder / SETTINGS_FILE).get("model_type")
    return kind == "CrossEncoder" or (kind is None and any(map(checkpoint.config.get, marks)))


def parts_left_out(checkpoint: Checkpoint) -> list[str]:
    """Warnings about a folder's own head. Raises UserError for other trained modules."""
    warnings = []
    if _is_setfit(checkpoint):
        warnings.append(
            f"{checkpoint.name} is a SetFit model. Its own head ({SETFIT_HEAD}) is a pickle, and "
            "is not used: the baseline is its encoder with a new head."
        )
    fact = None
    if modules := _trained_modules(checkpoint):
        fact = (
            f"{checkpoint.name} has a trained sentence-transformers module that a classifier "
            f"does not use: {', '.join(modules)}."
        )
    elif "text_config" in checkpoint.config and not checkpoint.has_architecture("Classification"):
        fact = (
            f"{checkpoint.name} is a {checkpoint.model_type} model, which compares images with "
            "texts. Only its image tower can be made a classifier, and its text tower is not used."
        )
    if fact:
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
    modules = read_modules(checkpoint.modules_folder)
    return [f"{one.path} ({one.kind})" for one in modules if one.kind not in WEIGHTLESS_MODULES]


def entailment_output(checkpoint: Checkpoint) -> int | None:
    """Returns the output that transformers' zero-shot pipeline reads, or None if it has none."""
    config = checkpoint.config
    by_index = {name: index for index, name in (config.get("id2label") or {}).items()}
    for name, index in ((config.get("label2id") or {}) | by_index).items():
        if str(name).lower().startswith("entail"):
            return int(index)
    return None

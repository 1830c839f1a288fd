"""Loads a transformers checkpoint's config and preprocessor, and words what is wrong with them."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from safetensors import SafetensorError

from runner.core.errors import UserError
from runner.plugins import Checkpoint


def load_config(checkpoint: Checkpoint) -> Any:
    import transformers

    with naming_faults_in(checkpoint, "config"):
        return transformers.AutoConfig.from_pretrained(
            checkpoint.config_folder, trust_remote_code=checkpoint.trust_remote_code
        )


def load_preprocessor(checkpoint: Checkpoint, auto_class: str) -> Any:
    import transformers

    if auto_class != "AutoTokenizer" and not any(checkpoint.folder.glob("*processor_config.json")):
        raise UserError(
            f"{checkpoint.name} has no preprocessor_config.json, which says how its inputs are "
            f"prepared. Add it with {auto_class}'s save_pretrained(FOLDER)."
        )
    loader, options, part = getattr(transformers, auto_class), {}, "preprocessor"
    if auto_class == "AutoTokenizer":
        options, part = {"config": load_config(checkpoint)}, "tokenizer"
    elif auto_class == "AutoImageProcessor":
        # The top-level name asks for torch, though the class can work with Pillow alone.
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        loader = AutoImageProcessor
    with naming_faults_in(checkpoint, part):
        return loader.from_pretrained(
            checkpoint.folder, trust_remote_code=checkpoint.trust_remote_code, **options
        )


@contextmanager
def naming_faults_in(checkpoint: Checkpoint, part: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError, SafetensorError, pickle.UnpicklingError) as error:
        reason = str(error).strip().partition("\n")[0]
        if "trust_remote_code" in str(error):
            reason = "it runs code of its own. If you trust that, say model.trust_remote_code=true."
        raise UserError(f"Cannot load the {part} in {checkpoint.folder}: {reason}") from error

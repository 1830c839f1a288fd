"""Loads, checks and saves a checkpoint's tokenizer."""

from pathlib import Path
from typing import Any

from runner.checkpoints.pretrained import load_config, load_preprocessor
from runner.core.errors import UserError
from runner.plugins import Checkpoint

# Positions in these families start after the padding index.
OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    tokenizer = load_preprocessor(checkpoint, "AutoTokenizer")
    # With no files, transformers makes a tokenizer that reads every word as unknown.
    # One that works on bytes or characters names no file, and needs none.
    files = {*tokenizer.vocab_files_names.values()} - {"tokenizer_config.json"}
    has_files = any((checkpoint.folder / name).exists() for name in {*files, "tokenizer.json"})
    if (files and not has_files) or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(
            f"{checkpoint.folder} has no tokenizer. Add it with tokenizer.save_pretrained(FOLDER)."
        )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def load_fitting_tokenizer(checkpoint: Checkpoint, *, padding_side: str) -> Any:
    """Loads a tokenizer, checks it against the embedding, and sets the side that it pads on."""
    tokenizer = load_tokenizer(checkpoint)
    rows = getattr(load_config(checkpoint).get_text_config(), "vocab_size", None)
    vocabulary = tokenizer.get_vocab() if rows else {}
    # OpenVINO does not check an index, so such a token would be scored in silence.
    if beyond := sorted((index, token) for token, index in vocabulary.items() if index >= rows):
        raise UserError(
            f"The tokenizer of {checkpoint.name} has {len(beyond)} token(s) for which the "
            f"model's embedding of {rows} rows has no row, such as {beyond[0][1]!r} (id "
            f"{beyond[0][0]}). Save the model's own tokenizer with it, or call "
            "model.resize_token_embeddings(len(tokenizer)) and save the model again."
        )
    tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = padding_side
    return tokenizer


def save_tokenizer(tokenizer: Any, folder: Path, *, truncates: bool) -> None:
    """Saves the tokenizer without the truncation and padding that its last call left behind."""
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        backend.no_padding()
        backend.no_truncation()
        if truncates:
            backend.enable_truncation(
                tokenizer.model_max_length, direction=tokenizer.truncation_side
            )
    tokenizer.save_pretrained(folder)


def token_limit(config: Any, tokenizer: Any) -> int:
    positions = getattr(config, "max_position_embeddings", 512)
    if positions < 0:  # XLNet's way to say that it has no limit
        positions = 512
    if config.model_type in OFFSET_POSITIONS:
        positions -= config.pad_token_id + 1
    return int(min(positions, tokenizer.model_max_length))

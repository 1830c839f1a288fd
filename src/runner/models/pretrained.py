"""Loads the parts of a transformers checkpoint, and words what is wrong with them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from runner.errors import UserError
from runner.models.checkpoint import Checkpoint

# Positions in these families start after the padding index.
OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")


def load_config(checkpoint: Checkpoint) -> Any:
    with blaming(checkpoint, "config"):
        return transformers.AutoConfig.from_pretrained(
            checkpoint.folder, trust_remote_code=checkpoint.trust_remote_code
        )


def load_preprocessor(checkpoint: Checkpoint, auto_class: str) -> Any:
    if auto_class != "AutoTokenizer" and not any(checkpoint.folder.glob("*processor_config.json")):
        raise UserError(
            f"{checkpoint.name} has no preprocessor_config.json, which says how its inputs are "
            f"prepared. Add it with {auto_class}'s save_pretrained(FOLDER)."
        )
    with blaming(checkpoint, "tokenizer" if auto_class == "AutoTokenizer" else "preprocessor"):
        return getattr(transformers, auto_class).from_pretrained(
            checkpoint.folder, trust_remote_code=checkpoint.trust_remote_code
        )


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    tokenizer = load_preprocessor(checkpoint, "AutoTokenizer")
    # With no files, transformers makes a tokenizer that reads every word as unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(
            f"{checkpoint.folder} has no tokenizer. Add it with tokenizer.save_pretrained(FOLDER)."
        )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def save_tokenizer(tokenizer: Any, folder: Path, *, truncates: bool) -> None:
    """tokenizer.json keeps the last call's cut and padding, which a reader of it alone obeys."""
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
    if config.model_type in OFFSET_POSITIONS:
        positions -= config.pad_token_id + 1
    return int(min(positions, tokenizer.model_max_length))


def load_weights(
    checkpoint: Checkpoint,
    auto_class: str,
    config: Any,
    may_lack: Callable[[Any, str], bool] = lambda network, weight: False,
) -> Any:
    """In f32, whatever the checkpoint is stored in."""
    with blaming(checkpoint, "weights"):
        network, report = getattr(transformers, auto_class).from_pretrained(
            checkpoint.folder,
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            trust_remote_code=checkpoint.trust_remote_code,
        )
    # transformers fills in what is absent with random numbers, which would be scored in silence.
    unloaded = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    if absent := {name for name in unloaded if not may_lack(network, name)}:
        raise UserError(
            f"{checkpoint.folder} lacks {len(absent)} of the weights that its config.json "
            f"describes, or has them in another shape, such as {min(absent)}. Save it again."
        )
    return network.eval()


@contextmanager
def blaming(checkpoint: Checkpoint, part: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        if "trust_remote_code" in str(error):
            reason = "it runs code of its own. If you trust that, say model.trust_remote_code=true."
        raise UserError(f"Cannot load the {part} in {checkpoint.folder}: {reason}") from error

"""Loads a transformers text classifier and its tokenizer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from runner.errors import UserError
from runner.models.checkpoint import Checkpoint

# Positions in these families start after the padding index.
OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")


def load_config(checkpoint: Checkpoint) -> Any:
    with _blaming(checkpoint, "config"):
        return AutoConfig.from_pretrained(
            checkpoint.folder, trust_remote_code=checkpoint.trust_remote_code
        )


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    with _blaming(checkpoint, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(
            checkpoint.folder, trust_remote_code=checkpoint.trust_remote_code
        )
    # With no files, transformers makes a tokenizer that reads every word as unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(
            f"{checkpoint.folder} has no tokenizer. Add it with tokenizer.save_pretrained(FOLDER)."
        )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def token_limit(config: Any, tokenizer: Any) -> int:
    positions = getattr(config, "max_position_embeddings", 512)
    if config.model_type in OFFSET_POSITIONS:
        positions -= config.pad_token_id + 1
    return int(min(positions, tokenizer.model_max_length))


def head_labels(checkpoint: Checkpoint, config: Any) -> list[str] | None:
    """The names of the checkpoint's classes, if it has a head that picks one of them."""
    picks_one = config.problem_type in (None, "single_label_classification")
    if checkpoint.has_architecture("ForSequenceClassification") and picks_one:
        return [str(config.id2label[index]) for index in range(config.num_labels)]
    return None


def load_classifier(
    checkpoint: Checkpoint, labels: Sequence[str], pad_token_id: int, *, new_head: bool
) -> Any:
    config = load_config(checkpoint)
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: index for index, label in enumerate(labels)}
    config.problem_type = "single_label_classification"
    if getattr(config, "pad_token_id", None) is None:
        config.pad_token_id = pad_token_id
    with _blaming(checkpoint, "weights"):
        network, report = AutoModelForSequenceClassification.from_pretrained(
            checkpoint.folder,
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            trust_remote_code=checkpoint.trust_remote_code,
        )

    # transformers fills in what is absent with random numbers, which would be scored in silence.
    absent = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    if new_head:
        body = f"{network.base_model_prefix}."
        absent = {name for name in absent if name.startswith(body) and ".pooler." not in name}
        _reset_last_layer(network)
    if absent:
        raise UserError(
            f"{checkpoint.folder} lacks {len(absent)} of the weights that its config.json "
            f"describes, or has them in another shape, such as {min(absent)}. Save it again."
        )
    return network.eval()


def _reset_last_layer(network: Any) -> None:
    """An old head with as many classes would otherwise be kept, for labels that are not its own."""
    last = [module for module in network.modules() if isinstance(module, torch.nn.Linear)][-1]
    torch.nn.init.normal_(last.weight, std=getattr(network.config, "initializer_range", 0.02))
    if last.bias is not None:
        torch.nn.init.zeros_(last.bias)


@contextmanager
def _blaming(checkpoint: Checkpoint, part: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        if "trust_remote_code" in str(error):
            reason = "it runs code of its own. If you trust that, say model.trust_remote_code=true."
        raise UserError(f"Cannot load the {part} in {checkpoint.folder}: {reason}") from error

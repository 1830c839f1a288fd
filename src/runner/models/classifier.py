"""Loads a transformers classifier and its preprocessor."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from runner.errors import UserError
from runner.models.checkpoint import Checkpoint

# Positions in these families start after the padding index.
OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")


def load_config(checkpoint: Checkpoint) -> Any:
    with _blaming(checkpoint, "config"):
        return transformers.AutoConfig.from_pretrained(
            checkpoint.folder, trust_remote_code=checkpoint.trust_remote_code
        )


def load_preprocessor(checkpoint: Checkpoint, auto_class: str) -> Any:
    if auto_class != "AutoTokenizer" and not any(checkpoint.folder.glob("*processor_config.json")):
        raise UserError(
            f"{checkpoint.name} has no preprocessor_config.json, which says how its inputs are "
            f"prepared. Add it with {auto_class}'s save_pretrained(FOLDER)."
        )
    with _blaming(checkpoint, "tokenizer" if auto_class == "AutoTokenizer" else "preprocessor"):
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


def token_limit(config: Any, tokenizer: Any) -> int:
    positions = getattr(config, "max_position_embeddings", 512)
    if config.model_type in OFFSET_POSITIONS:
        positions -= config.pad_token_id + 1
    return int(min(positions, tokenizer.model_max_length))


def head_labels(config: Any) -> list[str] | None:
    """The names of a head's classes, if it picks one of them."""
    if config.problem_type in (None, "single_label_classification"):
        return [str(config.id2label[index]) for index in range(config.num_labels)]
    return None


def load_classifier(
    checkpoint: Checkpoint,
    auto_class: str,
    labels: Sequence[str],
    config_changes: Mapping[str, Any],
    *,
    new_head: bool,
) -> Any:
    config = load_config(checkpoint)
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: index for index, label in enumerate(labels)}
    config.problem_type = "single_label_classification"
    config.update(config_changes)
    with _blaming(checkpoint, "weights"):
        network, report = getattr(transformers, auto_class).from_pretrained(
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


def reorder_classes(network: Any, order: Sequence[int]) -> None:
    """Class n becomes what was class `order[n]`."""
    for parameter in _last_layer(network).parameters():
        parameter.data = parameter.data[list(order)]


def _last_layer(network: Any) -> torch.nn.Linear:
    return [module for module in network.modules() if isinstance(module, torch.nn.Linear)][-1]


def _reset_last_layer(network: Any) -> None:
    """An old head with as many classes would otherwise be kept, for labels that are not its own."""
    last = _last_layer(network)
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

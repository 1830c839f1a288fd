"""PEFT adapters: what one says of its model, and merging it into the base's weights."""

import json
from pathlib import Path
from typing import Any

from runner.core.errors import UserError
from runner.plugins.checkpoint import Adapter

CONFIG_FILE = "adapter_config.json"
WEIGHT_FILES = ["adapter_model.safetensors", "adapter_model.bin"]
PREFIX = "base_model.model."  # of every tensor's name
# peft's task types, as the ends of transformers' class names.
ARCHITECTURES = {
    "SEQ_CLS": "ForSequenceClassification",
    "CAUSAL_LM": "ForCausalLM",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}
PROBE_TOKENS = 12
HOW_TO_MERGE = (
    "Merge it yourself with PeftModel.from_pretrained(base, FOLDER).merge_and_unload(), save that "
    "with save_pretrained, and give its folder."
)


def find_adapter(folder: Path) -> Adapter | None:
    files = [folder / name for name in WEIGHT_FILES if (folder / name).is_file()]
    if not files and not (folder / CONFIG_FILE).exists():
        return None
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
        architecture = ARCHITECTURES.get(config.get("task_type"))
        base, revision = config.get("base_model_name_or_path"), config.get("revision")
        return Adapter(files[0], base, revision, architecture)
    except (OSError, ValueError, AttributeError, TypeError, IndexError):
        raise UserError(
            f"{folder} holds a part of a PEFT adapter, which needs a valid {CONFIG_FILE} and "
            f"{WEIGHT_FILES[0]}. Save the adapter again, or remove its files if it is merged."
        ) from None


def merge(network: Any, adapter: Adapter, names: list[str]) -> Any:
    """`names` are those of the adapter's tensors, without peft's prefix."""
    import peft

    from runner.checkpoints.source_library import require_same

    # An adapter that was trained on the bare encoder names its layers from there.
    children = dict(network.named_children())
    on_whole = any(name.partition(".")[0] in children for name in names)
    try:
        config = peft.PeftConfig.from_pretrained(str(adapter.folder))
        if config.is_prompt_learning:
            raise UserError(
                f"{adapter.folder} is a PEFT adapter that learns a prompt, which cannot be merged "
                "into weights. Give a LoRA adapter or a fully fine-tuned checkpoint."
            )
        wrapped = peft.get_peft_model(network if on_whole else network.base_model, config)
        report = wrapped.load_adapter(str(adapter.folder), "default", torch_device="cpu")
        if strays := [*report.unexpected_keys, *report.missing_keys]:
            raise ValueError(f"its tensors do not fit the base model, such as {strays[0]}")
        before = _probe_outputs(network)
        _untie_the_head(network, names)
        merged = wrapped.merge_and_unload(safe_merge=True)
    except (ValueError, RuntimeError, TypeError, KeyError, AttributeError, OSError) as error:
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise UserError(
            f"Cannot merge the PEFT adapter in {adapter.folder}: {reason}. {HOW_TO_MERGE}"
        ) from error
    vars(network).pop("peft_config", None)
    merged = merged if on_whole else network
    require_same(_probe_outputs(merged), before, f"{adapter.folder}, once merged,", "peft")
    return merged.requires_grad_(True)


def _untie_the_head(network: Any, names: list[str]) -> None:
    """A change to one of two tied layers would otherwise be merged into both."""
    import torch

    layers = [network.get_output_embeddings()] if network.can_generate() else []
    if not any(layers):
        return
    layers.append(network.get_input_embeddings())
    paths = tuple(f"{path}." for path, module in network.named_modules() if module in layers)
    head, table = (getattr(layer, "base_layer", layer) for layer in layers)
    if any(name.startswith(paths) for name in names):
        if head.weight is table.weight:
            head.weight = torch.nn.Parameter(head.weight.detach().clone())
        network.config.tie_word_embeddings = False


def _probe_outputs(network: Any) -> list[Any]:
    """Returns a text model's outputs on one row. peft has put its layers into the network."""
    import torch

    if network.main_input_name != "input_ids" or network.config.is_encoder_decoder:
        return []
    rows = network.config.get_text_config().vocab_size
    ids = torch.randint(rows, (1, PROBE_TOKENS), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return [network.eval()(input_ids=ids, attention_mask=torch.ones_like(ids))[0]]

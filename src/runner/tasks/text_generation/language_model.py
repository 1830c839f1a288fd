"""What a causal language model's checkpoint says about how it generates."""

import sys
from typing import Any

import transformers

from runner.checkpoints import pretrained
from runner.core.errors import UnsupportedError
from runner.plugins import Checkpoint


def load_config(checkpoint: Checkpoint) -> Any:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    has_own_code = "AutoModelForCausalLM" in checkpoint.config.get("auto_map", ())
    if checkpoint.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not has_own_code:
        raise UnsupportedError(
            f"{checkpoint.name} is a {checkpoint.model_type} model, which is not a causal language "
            "model that transformers knows. Check model.id and model.task."
        )
    config = pretrained.load_config(checkpoint)
    config.use_cache = True  # training scripts turn it off, and save it so
    return config


def token_limit(config: Any) -> int:
    """Returns the longest sequence that the model takes. Some models have no limit."""
    limits = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return int(next(filter(None, limits), sys.maxsize))


def generation_config(checkpoint: Checkpoint, config: Any) -> Any:
    folders = (checkpoint.folder, checkpoint.weights_folder)
    folder = next((one for one in folders if (one / "generation_config.json").exists()), None)
    if folder is None:
        return transformers.GenerationConfig.from_model_config(config)
    with pretrained.naming_faults_in(checkpoint, "generation_config.json"):
        generation = transformers.GenerationConfig.from_pretrained(folder)
    generation.use_cache = True
    return generation


def stop_tokens(generation: Any, tokenizer: Any) -> frozenset[int]:
    stated = tokenizer.eos_token_id if generation.eos_token_id is None else generation.eos_token_id
    return frozenset(stated if isinstance(stated, list) else {stated} - {None})

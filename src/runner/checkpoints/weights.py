"""Loads a transformers checkpoint's weights, and refuses those that do not fit its config."""

import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open

from runner.checkpoints import adapters
from runner.checkpoints.finding import weight_files
from runner.checkpoints.pretrained import load_config, naming_faults_in
from runner.core.errors import UserError
from runner.plugins import Checkpoint

Shapes = dict[str, tuple[int, ...]]

# Tensors that no prediction depends on: pretraining heads, an unused pooler, and old buffers.
HARMLESS = re.compile(
    r"^(cls\.(predictions|seq_relationship)|lm_head|lm_loss|lm_predictions|mask_predictions|predictions|sop_classifier"
    r"|pred_layer"
    r"|vocab_(transform|layer_norm|projector)|(discriminator|generator)_(predictions|lm_head)"
    r"|quantizer|project_(q|hid)|entity_predictions)\."
    r"|(^|\.)pooler\.|(position_ids|token_type_ids|inv_freq|mask_token|masked_spec_embed"
    r"|num_batches_tracked|relative_position_index|attn_mask|masked_bias|\.attn\.bias"
    r"|\.attention\.bias|embeddings\._weight)$"
    r"|^(loss|criterion)\w*\."
)


def tensor_shapes(checkpoint: Checkpoint) -> Shapes:
    """Returns the shapes of the tensors in the checkpoint's files, an adapter's too."""
    with naming_faults_in(checkpoint, "weights"):
        return _shapes(weight_files(checkpoint.weights_folder)) | _adapter_shapes(checkpoint)


def load_weights(
    checkpoint: Checkpoint,
    auto_class: str,
    config: Any,
    may_lack: Callable[[Any, str], bool] | None = None,
) -> Any:
    """Loads the network in f32, whatever it is stored in, and merges its adapter.

    `may_lack(network, weight)` is given where the checkpoint's own head is not wanted.
    """
    with naming_faults_in(checkpoint, "weights"), _base_weights(checkpoint) as folder:
        network, report = getattr(transformers, auto_class).from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            trust_remote_code=checkpoint.trust_remote_code,
        )
        from_adapter = _adapter_shapes(checkpoint)
    # transformers fills in what is absent with random numbers, which would be scored in silence.
    unloaded = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    absent = {name for name in unloaded if name not in from_adapter}
    if may_lack:
        absent = {name for name in absent if not may_lack(network, name)}
    if absent:
        raise UserError(
            f"{checkpoint.weights_folder} lacks {len(absent)} of the weights that its config.json "
            f"describes, or has them in another shape, such as {min(absent)}. Save it again."
        )
    unused = {name for name in report["unexpected_keys"] if not HARMLESS.search(name)}
    if unused and (may_lack or checkpoint.adapter):
        unused -= _tensors_of_its_own_architecture(checkpoint)
    if unused and not checkpoint.allows_unused_weights:
        raise UserError(
            f"{checkpoint.name} holds {len(unused)} trained tensor(s) that "
            f"{type(network).__name__} does not use: {', '.join(sorted(unused)[:8])}"
            f"{', ...' if len(unused) > 8 else '.'} Its scores would belong to another model. "
            "Correct config.json if it describes the wrong architecture, or do without these "
            "tensors: model.allow_unused_weights=true."
        )
    if checkpoint.adapter:
        network = adapters.merge(network, checkpoint.adapter, list(from_adapter))
    return network.eval()


@contextmanager
def _base_weights(checkpoint: Checkpoint) -> Iterator[Path]:
    """Yields a folder without the adapter, which transformers would attach unchecked."""
    folder = checkpoint.weights_folder
    if not (folder / adapters.CONFIG_FILE).exists():
        yield folder
        return
    with tempfile.TemporaryDirectory() as view:
        for file in folder.iterdir():
            if not file.name.startswith("adapter_"):
                Path(view, file.name).symlink_to(file)
        yield Path(view)


def _tensors_of_its_own_architecture(checkpoint: Checkpoint) -> set[str]:
    """Returns the tensors of the checkpoint's own class, whose head a new one may replace."""
    config, names = load_config(checkpoint), set[str]()
    for architecture in config.architectures or ():
        built_in: Any = getattr(transformers, architecture, None)
        if type(config) is getattr(built_in, "config_class", None):
            with torch.device("meta"):
                names.update(built_in(config).state_dict())
    return names


def _adapter_shapes(checkpoint: Checkpoint) -> Shapes:
    shapes = _shapes([checkpoint.adapter.weights] if checkpoint.adapter else [])
    return {name.removeprefix(adapters.PREFIX): shape for name, shape in shapes.items()}


def _shapes(files: Iterable[Path]) -> Shapes:
    shapes: Shapes = {}
    for file in files:
        if file.suffix == ".safetensors":
            with safe_open(file, "pt") as opened:
                names = opened.keys()
                shapes |= {name: tuple(opened.get_slice(name).get_shape()) for name in names}
            continue
        try:
            state = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        except (RuntimeError, EOFError) as error:
            raise ValueError(f"{file.name} is damaged. Save it again.") from error
        shapes |= {name: tuple(one.shape) for name, one in state.items() if torch.is_tensor(one)}
    return shapes

"""The interface of a model family, which says where its heads, neurons and norms are."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Sublayer:
    """The attention or the feed-forward part of a block. Paths are relative to the block."""

    inputs: tuple[str, ...]  # the linear layers whose rows belong to the heads or neurons
    output: str  # the linear layer whose columns do
    body: str  # the module that is replaced when no head or neuron is left
    norm: str | None = None  # the layer norm after its residual sum, if one follows
    # These are for attention, and names attributes of the body. Give one of the first two.
    head_count: str | None = None
    head_size: str | None = None
    total_width: str | None = None
    head_table: str | None = None  # a parameter that has a column for each head
    head_argument: int | None = None  # the position of an argument that is [row, head, ...]
    results: int = 2  # how many values the body returns
    is_reshaped: bool = False  # the block reshapes its output, where others only add it
    # These are for either kind.
    fused: int = 1  # how many projections each input layer stacks, such as 3 for one QKV layer
    optional_inputs: tuple[str, ...] = ()  # further input layers, which only some configs have
    body_class: str | None = None  # its name, where a model type has variants that cannot be cut


@dataclass(frozen=True)
class Family:
    """The layout of an encoder, whatever head sits on it. Register it under its `model_type`.

    Paths are relative to the encoder, which transformers calls `base_model`.

    Example:
        Family("layers.*", (Sublayer(("mlp.up",), "mlp.down", body="mlp"),))
    """

    blocks: str  # * stands for an index
    sublayers: tuple[Sublayer, ...]
    # The names that a class had in transformers 4, which NNCF 2.x configs use.
    old_class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    stays_float: tuple[str, ...] = ()  # modules that are never quantized; may name the head's too
    feature_encoder: tuple[str, ...] = ()  # modules that `qat` leaves in float by default

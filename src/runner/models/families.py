"""Where each model family keeps the parts that can be pruned, and what must stay float."""

from collections.abc import Mapping
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Sublayer:
    """Attention or feed-forward. Paths are relative to the block."""

    inputs: tuple[str, ...]  # linear layers whose rows belong to the units
    output: str  # the linear layer whose columns do
    body: str  # the module that is replaced when no unit is left
    norm: str | None = None  # the layer norm that follows its sum, where one does
    # The rest is for attention only.
    head_count: str | None = None  # the body's attributes
    total_width: str | None = None
    head_table: str | None = None  # the body's parameter that has a column for each head
    results: int = 2  # how many values the body returns
    is_reshaped: bool = False  # the block reshapes its output, where others only add it


@dataclass(frozen=True)
class Family:
    blocks: str  # * stands for an index
    sublayers: tuple[Sublayer, ...]
    # Today's class -> its names in transformers 4, which NNCF 2.x configs use.
    old_class_names: Mapping[str, tuple[str, ...]]
    stays_float: tuple[str, ...] = ()
    feature_encoder: tuple[str, ...] = ()


def _attention(body: str) -> Sublayer:
    return Sublayer(
        inputs=(f"{body}.query", f"{body}.key", f"{body}.value"),
        output="attention.output.dense",
        body=body,
        head_count="num_attention_heads",
        total_width="all_head_size",
    )


FEED_FORWARD = Sublayer(inputs=("intermediate.dense",), output="output.dense", body="intermediate")

BERT = Family(
    blocks="bert.encoder.layer.*",
    sublayers=(
        replace(_attention("attention.self"), norm="attention.output.LayerNorm"),
        replace(FEED_FORWARD, norm="output.LayerNorm"),
    ),
    old_class_names={"BertSelfAttention": ("BertSdpaSelfAttention",)},
)
ROBERTA = replace(
    BERT,
    blocks="roberta.encoder.layer.*",
    old_class_names={
        "RobertaSelfAttention": ("RobertaSdpaSelfAttention",),
        "XLMRobertaSelfAttention": ("XLMRobertaSdpaSelfAttention",),
    },
)
DISTILBERT = Family(
    blocks="distilbert.transformer.layer.*",
    sublayers=(
        Sublayer(
            inputs=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
            output="attention.out_lin",
            body="attention",
            norm="sa_layer_norm",
            head_count="n_heads",
        ),
        Sublayer(inputs=("ffn.lin1",), output="ffn.lin2", body="ffn", norm="output_layer_norm"),
    ),
    old_class_names={
        "DistilBertSelfAttention": ("MultiHeadSelfAttention", "DistilBertSdpaAttention")
    },
)
VIT = Family(
    blocks="vit.encoder.layer.*",
    sublayers=(_attention("attention.attention"), FEED_FORWARD),
    old_class_names={
        "ViTAttention": ("ViTSdpaAttention",),
        "ViTSelfAttention": ("ViTSdpaSelfAttention",),
    },
)
SWIN = Family(
    blocks="swin.encoder.layers.*.blocks.*",
    sublayers=(
        replace(
            _attention("attention.self"),
            head_table="relative_position_bias_table",
            is_reshaped=True,
        ),
        FEED_FORWARD,
    ),
    old_class_names={},
)
WAV2VEC2 = Family(
    blocks="wav2vec2.encoder.layers.*",
    sublayers=(
        Sublayer(
            inputs=("attention.q_proj", "attention.k_proj", "attention.v_proj"),
            output="attention.out_proj",
            body="attention",
            head_count="num_heads",
            results=3,
        ),
        Sublayer(
            inputs=("feed_forward.intermediate_dense",),
            output="feed_forward.output_dense",
            body="feed_forward",
        ),
    ),
    old_class_names={
        "Wav2Vec2Attention": ("Wav2Vec2SdpaAttention",),
        "Wav2Vec2FeatureEncoder": ("Wav2Vec2FeatureExtractor",),
    },
    # An int8 classifier gives wrong logits in the IR, and NNCF skips a weight-normed convolution.
    stays_float=("classifier", "wav2vec2.encoder.pos_conv_embed"),
    feature_encoder=("wav2vec2.feature_extractor",),
)

FAMILIES = {
    "bert": BERT,
    "distilbert": DISTILBERT,
    "roberta": ROBERTA,
    "xlm-roberta": ROBERTA,
    "vit": VIT,
    "swin": SWIN,
    "wav2vec2": WAV2VEC2,
}

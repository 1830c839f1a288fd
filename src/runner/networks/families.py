"""The built-in model families. pyproject.toml registers each under its model types."""

from dataclasses import replace

from runner.plugins import Family, Sublayer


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
    blocks="encoder.layer.*",
    sublayers=(
        replace(_attention("attention.self"), norm="attention.output.LayerNorm"),
        replace(FEED_FORWARD, norm="output.LayerNorm"),
    ),
    old_class_names={
        f"{name}SelfAttention": (f"{name}SdpaSelfAttention",)
        for name in ("Bert", "Roberta", "XLMRoberta")
    },
)
DISTILBERT = Family(
    blocks="transformer.layer.*",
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
DEBERTA_V2 = Family(
    blocks="encoder.layer.*",
    sublayers=(
        replace(
            BERT.sublayers[0],
            inputs=tuple(f"attention.self.{name}_proj" for name in ("query", "key", "value")),
            # v3 projects the relative positions with its query and key layers.
            optional_inputs=("attention.self.pos_key_proj", "attention.self.pos_query_proj"),
        ),
        BERT.sublayers[1],
    ),
)
MODERNBERT = Family(
    blocks="layers.*",
    sublayers=(
        Sublayer(("attn.Wqkv",), "attn.Wo", body="attn", head_size="head_dim", fused=3),
        Sublayer(("mlp.Wi",), "mlp.Wo", body="mlp", fused=2),
    ),
)
MPNET = Family(
    blocks="encoder.layer.*",
    sublayers=(
        Sublayer(
            inputs=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
            output="attention.attn.o",
            body="attention.attn",
            norm="attention.LayerNorm",
            head_count="num_attention_heads",
            total_width="all_head_size",
            head_argument=2,  # the relative position bias, which all layers share
        ),
        replace(FEED_FORWARD, norm="output.LayerNorm"),
    ),
)
VIT = Family(
    blocks="encoder.layer.*",
    sublayers=(_attention("attention.attention"), FEED_FORWARD),
    old_class_names={
        "ViTAttention": ("ViTSdpaAttention",),
        "ViTSelfAttention": ("ViTSdpaSelfAttention",),
    },
)
MLP = Sublayer(inputs=("mlp.fc1",), output="mlp.fc2", body="mlp")
DINOV2 = Family(blocks="encoder.layer.*", sublayers=(_attention("attention.attention"), MLP))
TIMM_VIT = Family(
    blocks="blocks.*",
    sublayers=(
        Sublayer(
            inputs=("attn.qkv",),
            output="attn.proj",
            body="attn",
            head_count="num_heads",
            total_width="attn_dim",
            results=1,
            fused=3,
            body_class="Attention",
        ),
        replace(MLP, body_class="Mlp"),
    ),
)
SWIN = Family(
    blocks="encoder.layers.*.blocks.*",
    sublayers=(
        replace(
            _attention("attention.self"),
            head_table="relative_position_bias_table",
            is_reshaped=True,
        ),
        FEED_FORWARD,
    ),
)
WAV2VEC2 = Family(
    blocks="encoder.layers.*",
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
    stays_float=("classifier", "encoder.pos_conv_embed"),
    feature_encoder=("feature_extractor",),
)

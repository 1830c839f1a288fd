from runner.plugins import Family, Sublayer

ELECTRA = Family(
    blocks="encoder.layer.*",
    sublayers=(
        Sublayer(
            inputs=("attention.self.query", "attention.self.key", "attention.self.value"),
            output="attention.output.dense",
            body="attention.self",
            norm="attention.output.LayerNorm",
            head_count="num_attention_heads",
            total_width="all_head_size",
        ),
        Sublayer(("intermediate.dense",), "output.dense", "intermediate", "output.LayerNorm"),
    ),
)
LLAMA = Family(
    blocks="layers.*",
    sublayers=(
        Sublayer(
            inputs=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
            output="self_attn.o_proj",
            body="self_attn",
            head_size="head_dim",
        ),
        Sublayer(("mlp.gate_proj", "mlp.up_proj"), "mlp.down_proj", "mlp"),
    ),
)

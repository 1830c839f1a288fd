"""Where each model family keeps the parts that can be pruned."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Sublayer:
    """Attention or feed-forward. Paths are relative to the block."""

    inputs: tuple[str, ...]  # linear layers whose rows belong to the units
    output: str  # the linear layer whose columns do
    body: str  # the module that is replaced when no unit is left
    # Attention only: the body's attributes that hold the head count and the heads' total width.
    head_count: str | None = None
    total_width: str | None = None


@dataclass(frozen=True)
class Family:
    blocks: str
    sublayers: tuple[Sublayer, ...]


BERT = Family(
    blocks="bert.encoder.layer",
    sublayers=(
        Sublayer(
            inputs=("attention.self.query", "attention.self.key", "attention.self.value"),
            output="attention.output.dense",
            body="attention.self",
            head_count="num_attention_heads",
            total_width="all_head_size",
        ),
        Sublayer(inputs=("intermediate.dense",), output="output.dense", body="intermediate"),
    ),
)
ROBERTA = replace(BERT, blocks="roberta.encoder.layer")
DISTILBERT = Family(
    blocks="distilbert.transformer.layer",
    sublayers=(
        Sublayer(
            inputs=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
            output="attention.out_lin",
            body="attention",
            head_count="n_heads",
        ),
        Sublayer(inputs=("ffn.lin1",), output="ffn.lin2", body="ffn"),
    ),
)

FAMILIES = {"bert": BERT, "distilbert": DISTILBERT, "roberta": ROBERTA, "xlm-roberta": ROBERTA}

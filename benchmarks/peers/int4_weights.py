"""The peer for language models: optimum-intel's own 4-bit weights, which need no data.

Usage: int4_weights.py CHECKPOINT OUTPUT
"""

import sys

from optimum.intel import OVModelForCausalLM, OVWeightQuantizationConfig
from transformers import AutoTokenizer

GROUP_SIZE = 64  # the default, 128, does not divide SmolLM2-135M's width


def main(checkpoint: str, output: str) -> None:
    weights = OVWeightQuantizationConfig(bits=4, group_size=GROUP_SIZE)
    model = OVModelForCausalLM.from_pretrained(
        checkpoint, export=True, compile=False, quantization_config=weights
    )
    model.save_pretrained(output)
    AutoTokenizer.from_pretrained(checkpoint).save_pretrained(output)


if __name__ == "__main__":
    main(*sys.argv[1:])

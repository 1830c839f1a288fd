"""The peer: one job of a loop over weight-compression settings, with optimum-intel and NNCF alone.

Usage: weights.py CHECKPOINT DATA OUTPUT RATIO AWQ SAMPLES WINDOWS, where DATA has train.txt and
validation.txt. It exports, compresses to int4, and measures the saved model's perplexity.
"""

import os
import random
import sys
from pathlib import Path

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import nncf
import torch
from optimum.intel import OVModelForCausalLM
from transformers import AutoTokenizer

WINDOW, CALIBRATION_TOKENS, GROUP_SIZE = 512, 128, 64


def main(
    checkpoint: str, data: str, output: str, ratio: str, awq: str, samples: str, windows: str
) -> None:
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    model = OVModelForCausalLM.from_pretrained(
        checkpoint, export=True, compile=False, load_in_8bit=False, torch_dtype=torch.float32
    )
    lines = Path(data, "train.txt").read_text("utf-8").replace("<unk>", "").splitlines()
    texts = random.Random(0).sample(
        [line for line in lines if len(line.split()) > 32], int(samples)
    )
    rows = [
        model.prepare_inputs(
            **tokenizer(text, truncation=True, max_length=CALIBRATION_TOKENS, return_tensors="pt")
        )
        for text in texts
    ]
    model.model = nncf.compress_weights(
        model.model,
        mode=nncf.CompressWeightsMode.INT4_ASYM,
        ratio=float(ratio),
        group_size=GROUP_SIZE,
        awq=awq == "true",
        dataset=nncf.Dataset(rows),
    )
    model.save_pretrained(output)

    model = OVModelForCausalLM.from_pretrained(output)
    text = Path(data, "validation.txt").read_text("utf-8")
    tokens = tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids
    losses = []
    for window in tokens.split(WINDOW, dim=1)[: int(windows)]:
        logits = model(input_ids=window, attention_mask=torch.ones_like(window)).logits
        losses.append(torch.nn.functional.cross_entropy(logits[0, :-1], window[0, 1:]))
    print(f"ratio {ratio}, awq {awq}: perplexity {torch.stack(losses).mean().exp():.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The peer for classifiers and taggers: int8 with optimum-intel and NNCF alone.

Usage: int8.py HEAD CHECKPOINT TEXTS OUTPUT, where HEAD ends the name of an OVModelFor... class,
and TEXTS has a training text on each line.
"""

import random
import sys
from pathlib import Path

import nncf
from optimum import intel
from transformers import AutoTokenizer

SAMPLES = 300


def main(head: str, checkpoint: str, texts: str, output: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    loader = getattr(intel, f"OVModelFor{head}")
    is_exported = Path(checkpoint, "openvino_model.xml").exists()
    model = loader.from_pretrained(
        checkpoint, export=not is_exported, compile=False, load_in_8bit=False
    )
    rows = []
    for text in random.Random(0).sample(Path(texts).read_text("utf-8").splitlines(), SAMPLES):
        encoded = tokenizer(text, truncation=True, return_tensors="np")
        rows.append({name: encoded[name] for name in model.input_names})
    model.model = nncf.quantize(
        model.model, nncf.Dataset(rows), model_type=nncf.ModelType.TRANSFORMER
    )
    model.save_pretrained(output)
    tokenizer.save_pretrained(output)


if __name__ == "__main__":
    main(*sys.argv[1:])

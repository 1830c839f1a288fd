"""The peer: int8 post-training quantization with optimum-intel and NNCF alone.

Usage: int8.py CHECKPOINT DATA OUTPUT, where DATA has train.tsv and validation.tsv. It leaves
OUTPUT/f32 and OUTPUT/int8, and scores both from disk.
"""

import os
import random
import sys
from pathlib import Path

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import nncf
from optimum.intel import OVModelForSequenceClassification as Classifier
from transformers import AutoTokenizer

SAMPLES, BATCH_SIZE = 300, 16


def read(file: Path) -> list[list[str]]:
    return [line.split("\t") for line in file.read_text("utf-8").splitlines()[1:]]


def main(checkpoint: str, data: Path, output: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    model = Classifier.from_pretrained(checkpoint, export=True, compile=False, load_in_8bit=False)
    model.save_pretrained(output / "f32")

    texts = [text for text, _ in random.Random(0).sample(read(data / "train.tsv"), SAMPLES)]
    encoded = (tokenizer(text, truncation=True, return_tensors="np") for text in texts)
    rows = [{name: row[name] for name in model.input_names} for row in encoded]
    model.model = nncf.quantize(
        model.model, nncf.Dataset(rows), model_type=nncf.ModelType.TRANSFORMER
    )
    model.save_pretrained(output / "int8")

    scored = sorted(read(data / "validation.tsv"), key=lambda row: len(row[0]))
    for name in ("f32", "int8"):
        tokenizer.save_pretrained(output / name)
        model, right = Classifier.from_pretrained(output / name), 0
        for start in range(0, len(scored), BATCH_SIZE):
            texts, labels = zip(*scored[start : start + BATCH_SIZE], strict=True)
            batch = tokenizer(list(texts), padding=True, truncation=True, return_tensors="np")
            right += sum(model(**batch).logits.argmax(-1) == list(map(int, labels)))
        print(f"{name}: accuracy {right / len(scored):.4f}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))

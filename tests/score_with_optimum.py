"""Scores a job's model/ as a deployment would: row by row, through optimum-intel alone.

Usage: score_with_optimum.py MODEL_FOLDER TABLE, where TABLE has a header, then text and label.
"""

import csv
import os
import sys

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

from pathlib import Path

from optimum.intel import OVModelForSequenceClassification
from transformers import AutoTokenizer


def main(folder: str, table: str) -> None:
    model = OVModelForSequenceClassification.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    with Path(table).open(newline="", encoding="utf-8") as file:
        _, *rows = csv.reader(file, delimiter="\t" if table.endswith(".tsv") else ",")
    right = 0
    for text, label in rows:
        index = int(model(**tokenizer(text, truncation=True, return_tensors="pt")).logits.argmax())
        right += label.lower() in (str(index), model.config.id2label[index].lower())
    assert "runner" not in sys.modules
    print(f"{right} of {len(rows)} right, accuracy {right / len(rows)}")


if __name__ == "__main__":
    main(*sys.argv[1:])

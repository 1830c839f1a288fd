"""The peer for embedders and rerankers: sentence-transformers' own int8 OpenVINO export.

Usage: sentence_int8.py MODEL BEIR_FOLDER OUTPUT_FOLDER

It calibrates on 300 documents of the corpus, in place of its default set from the hub. The export
pads each to 384 tokens, as it always does.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from sentence_transformers import (
    CrossEncoder,
    SentenceTransformer,
    export_static_quantized_openvino_model,
)
from transformers import AutoConfig


def main(name: str, data: Path, output: Path) -> None:
    (architecture,) = AutoConfig.from_pretrained(name).architectures
    kind = CrossEncoder if architecture.endswith("Classification") else SentenceTransformer
    model = kind(name, backend="openvino", model_kwargs={"export": True})
    model.save_pretrained(str(output))
    rows = [json.loads(line) for line in (data / "corpus.jsonl").read_text().splitlines()]
    texts = [
        {"text": f"{row['title']} {row['text']}"} for row in random.Random(0).sample(rows, 300)
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.jsonl").write_text("\n".join(map(json.dumps, texts)))
        source = {"dataset_config_name": "default", "dataset_split": "train", "column_name": "text"}
        export_static_quantized_openvino_model(model, None, str(output), folder, **source)
    # So that the folder loads the int8 model by default, as ours does.
    for file in output.glob("openvino/*_qint8_quantized.*"):
        file.replace(file.with_stem("openvino_model"))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))

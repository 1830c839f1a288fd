"""Times saved models in alternation at batch 1, each against the first, which is plain int8.

Usage: against_int8.py INPUT NAME=FOLDER..., where INPUT is an image, or a TSV of texts.
"""

import random
import sys
from pathlib import Path

from common import print_hardware, ratios, spread
from frontier import DEPLOYED, REAL_ROWS, TOKENS, time_in_rounds
from PIL import Image
from transformers import AutoImageProcessor, AutoTokenizer

from runner.runtime.openvino import Runtime, read_ir


def workloads(source: Path, folder: Path) -> dict[str, list[dict]]:
    if source.suffix != ".tsv":
        pixels = AutoImageProcessor.from_pretrained(folder)(Image.open(source), return_tensors="np")
        return {"one image": [dict(pixels)] * 8}
    tokenizer = AutoTokenizer.from_pretrained(folder)
    texts = [line.split("\t")[0] for line in source.read_text("utf-8").splitlines()[1:]]
    long = tokenizer(" ".join(texts[:50]), truncation=True, max_length=TOKENS, return_tensors="np")
    real = random.Random(0).sample(texts, REAL_ROWS)
    return {
        f"{TOKENS} tokens": [dict(long)] * 8,
        "real rows": [dict(tokenizer(text, return_tensors="np")) for text in real],
    }


def main(source: str, *named: str) -> None:
    folders = {name: Path(folder) for name, _, folder in (one.partition("=") for one in named)}
    runtimes = {name: Runtime(read_ir(folder), DEPLOYED) for name, folder in folders.items()}
    first = next(iter(folders))
    print_hardware()
    for workload, batches in workloads(Path(source), folders[first]).items():
        times = time_in_rounds(runtimes, batches)
        for name, own in times.items():
            print(f"{workload}, {name}: {spread(own)} ms, {ratios(times[first], own)} x {first}")


if __name__ == "__main__":
    main(*sys.argv[1:])

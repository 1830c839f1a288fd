"""What a user would write to run a text classifier's IR. No code of this package is imported.

Usage: plain_openvino.py predict MODEL_FOLDER INPUT.csv OUTPUT.csv
       plain_openvino.py throughput MODEL_FOLDER INPUT.csv
       plain_openvino.py memory MODEL_FOLDER

The text is the input's first column.
"""

import csv
import json
import statistics
import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np
import openvino
import psutil

BATCH_SIZE = 32


def load(folder):
    from transformers import AutoTokenizer

    model = openvino.compile_model(folder / "openvino_model.xml", "CPU")
    tokenizer, names = AutoTokenizer.from_pretrained(folder), [one.any_name for one in model.inputs]

    def encode(texts):
        inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="np")
        return {name: inputs[name] for name in names}

    return model, encode


def predict(folder, source, target):
    model, encode = load(folder)
    labels = json.loads((folder / "config.json").read_bytes())["id2label"]
    with source.open(newline="") as given, target.open("w", newline="") as output:
        reader, writer = csv.reader(given), csv.writer(output)
        writer.writerow([*next(reader), "prediction", "score"])
        while rows := list(islice(reader, BATCH_SIZE)):
            logits = model(encode([row[0] for row in rows]))[0]
            chances = np.exp(logits - logits.max(1, keepdims=True))
            best = zip(rows, logits.argmax(1), 1 / chances.sum(1), strict=True)
            writer.writerows([*row, labels[str(index)], score] for row, index, score in best)


def throughput(folder, source):
    """Times the model alone, on all the rows in order of length."""
    model, encode = load(folder)
    texts = [row[0] for row in csv.reader(source.open(newline=""))][1:]
    texts.sort(key=lambda text: encode([text])["input_ids"].size)
    batches = [encode(texts[n : n + BATCH_SIZE]) for n in range(0, len(texts), BATCH_SIZE)]
    seconds = []
    while len(seconds) < 4 or sum(seconds) < 3:  # the first pass warms up
        start = time.perf_counter()
        for inputs in batches:
            model(inputs)
        seconds.append(time.perf_counter() - start)
    print(f"{len(texts) / statistics.median(seconds[1:]):.0f} rows a second")


def memory(folder):
    model = openvino.compile_model(folder / "openvino_model.xml", "CPU")
    model({one.any_name: np.ones((1, 24), np.int64) for one in model.inputs})
    print(f"{psutil.Process().memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    commands = {"predict": predict, "throughput": throughput, "memory": memory}
    commands[sys.argv[1]](*map(Path, sys.argv[2:]))

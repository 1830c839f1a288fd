"""Scores and times taggers or readers in optimum-intel, beside plain NNCF int8.

Usage: token_models.py tag|read DATA_FOLDER CHECKPOINT [NAME=MODEL_FOLDER...]

The peer is made from CHECKPOINT, with NNCF's defaults and 300 training rows. F1 is seqeval's or
that of SQuAD's script, and no code of this package runs or scores a model.
"""

import json
import random
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import nncf
import numpy as np
from common import print_hardware, ratios, spread
from optimum.intel import OVModelForQuestionAnswering, OVModelForTokenClassification
from seqeval.metrics import f1_score
from transformers import AutoTokenizer
from transformers.data.metrics.squad_metrics import compute_exact, compute_f1

SAMPLES, ROUNDS, TIMED_ROWS, LONGEST_ANSWER = 300, 5, 64, 30
WINDOWS = {"max_length": 384, "stride": 128, "truncation": "only_second"}


class Tagging:
    model_class = OVModelForTokenClassification

    def read(self, folder, split):
        blocks = (folder / f"{split}.conll").read_text().strip().split("\n\n")
        return [[line.split() for line in block.splitlines()] for block in blocks]

    def encode(self, tokenizer, row):
        return tokenizer([line[0] for line in row], is_split_into_words=True, return_tensors="np")

    def score(self, model, tokenizer, rows):
        found = []
        for row in rows:
            inputs = self.encode(tokenizer, row)
            best = model(**inputs).logits[0].argmax(-1)
            tokens = map(inputs.word_to_tokens, range(len(row)))
            found.append([model.config.id2label[best[one.start]] if one else "O" for one in tokens])
        return f"F1 {f1_score([[line[-1] for line in row] for row in rows], found):.6f}"


class Reading:
    model_class = OVModelForQuestionAnswering

    def read(self, folder, split):
        articles = json.loads((folder / f"{split}.json").read_bytes())["data"]
        paragraphs = (one for article in articles for one in article["paragraphs"])
        return [row | {"context": one["context"]} for one in paragraphs for row in one["qas"]]

    def encode(self, tokenizer, row):
        return tokenizer(row["question"].strip(), row["context"], return_tensors="np", **WINDOWS)

    def answer(self, model, tokenizer, row):
        more = {"return_overflowing_tokens": True, "return_offsets_mapping": True}
        windows, spans = tokenizer(row["question"].strip(), row["context"], **WINDOWS, **more), []
        for number, offsets in enumerate(windows["offset_mapping"]):
            found = model(**{name: np.array([windows[name][number]]) for name in model.input_names})
            own = np.flatnonzero(np.array(windows.sequence_ids(number)) == 1)
            sums = found.start_logits[0, own, None] + found.end_logits[0, own]
            lengths = own - own[:, None]
            sums[(lengths < 0) | (lengths >= LONGEST_ANSWER)] = -np.inf
            first, last = own[list(divmod(sums.argmax(), len(own)))]
            spans.append((sums.max(), row["context"][offsets[first][0] : offsets[last][1]]))
        return max(spans, key=lambda span: span[0])[1]

    def score(self, model, tokenizer, rows):
        pairs = [(self.answer(model, tokenizer, row), row["answers"]) for row in rows]
        exact, f1 = (
            statistics.fmean(
                max(score(one["text"], found) for one in true) for found, true in pairs
            )
            for score in (compute_exact, compute_f1)
        )
        return f"F1 {f1:.6f}, exact match {exact:.6f}"


def main(task, folder, checkpoint, named):
    tokenizer, load = AutoTokenizer.from_pretrained(checkpoint), task.model_class.from_pretrained
    exact = {"INFERENCE_PRECISION_HINT": "f32"}
    peer = load(checkpoint, export=True, compile=False)
    sampled = random.Random(0).sample(task.read(folder, "train"), SAMPLES)
    encoded = [task.encode(tokenizer, row) for row in sampled]
    calibration = nncf.Dataset([{name: row[name] for name in peer.input_names} for row in encoded])
    peer.model = nncf.quantize(peer.model, calibration, model_type=nncf.ModelType.TRANSFORMER)
    models = {"int8": peer} | {name: load(path) for name, path in named.items()}
    rows = task.read(folder, "validation")
    for name, model in models.items():
        print(f"{name}: {task.score(model, tokenizer, rows)}.", flush=True)

    models = {"f32": load(checkpoint, export=True, ov_config=exact)} | models
    timed = [task.encode(tokenizer, row) for row in random.Random(0).sample(rows, TIMED_ROWS)]
    latencies = defaultdict(list)
    for _ in range(ROUNDS + 1):  # the first warms up
        for name, model in models.items():
            start = time.perf_counter()
            for inputs in timed:
                model(**inputs)
            latencies[name].append(1000 * (time.perf_counter() - start) / len(timed))
    print_hardware()
    for name, own in latencies.items():
        f32, int8 = (ratios(latencies[other][1:], own[1:]) for other in ("f32", "int8"))
        print(f"{name}: {spread(own[1:])} ms, {f32} times as fast as f32, and {int8} as int8.")


if __name__ == "__main__":
    kind, data, model_id, *others = sys.argv[1:]
    folders = dict(one.split("=", 1) for one in others)
    main({"tag": Tagging, "read": Reading}[kind](), Path(data), model_id, folders)

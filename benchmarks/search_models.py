"""Scores and times embedders or rerankers in sentence-transformers, with its default options.

Usage: search_models.py embed|rerank BEIR_FOLDER NAME=MODEL...

nDCG@10 is pytrec_eval's, and no code of this package runs or scores a model. The first model made
the old index. One with no OpenVINO file runs in torch, and is not timed. Speeds are set against the
first model that is timed.
"""

import csv
import json
import random
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import bm25s
import numpy as np
import pytrec_eval
from common import print_hardware, spread
from sentence_transformers import CrossEncoder, SentenceTransformer

CANDIDATES, ROUNDS, TIMED_ROWS = 30, 5, 320


def read(folder):
    corpus, queries = (
        {
            row["_id"]: f"{row.get('title', '')} {row['text']}".strip()
            for row in map(json.loads, lines)
        }
        for lines in ((folder / f"{name}.jsonl").open() for name in ("corpus", "queries"))
    )
    judged = defaultdict(dict)
    for query, document, gain in list(csv.reader((folder / "qrels/test.tsv").open(), "excel-tab"))[
        1:
    ]:
        judged[query][document] = int(gain)
    return corpus, {key: queries[key] for key in judged}, dict(judged)


def ndcg(judged, run):
    found = pytrec_eval.RelevanceEvaluator(judged, {"ndcg_cut.10"}).evaluate(run)
    return statistics.fmean(one["ndcg_cut_10"] for one in found.values())


def embed(models, corpus, queries, judged):
    """Returns the rows to time, and what each model does with them."""
    old_index = None
    for name, model in models.items():
        index = model.encode_document(list(corpus.values()))
        old_index = index if old_index is None else old_index
        asked, figures = model.encode_query(list(queries.values())), []
        for documents in (index, old_index):
            scores = (
                dict(zip(corpus, row, strict=True))
                for row in model.similarity(asked, documents).tolist()
            )
            figures.append(ndcg(judged, dict(zip(queries, scores, strict=True))))
        print(
            f"{name}: nDCG@10 {figures[0]:.4f}, and {figures[1]:.4f} on the old index.", flush=True
        )
    return list(corpus.values()), list(queries.values()), SentenceTransformer.encode


def rerank(models, corpus, queries, judged):
    index, keys = bm25s.BM25(), list(corpus)
    index.index(bm25s.tokenize(list(corpus.values()), show_progress=False), show_progress=False)
    words = bm25s.tokenize(list(queries.values()), show_progress=False)
    found = index.retrieve(words, k=CANDIDATES, show_progress=False).documents
    ids = [(query, keys[n]) for query, own in zip(queries, found, strict=True) for n in own]
    pairs, first = [(queries[query], corpus[document]) for query, document in ids], None
    for name, model in models.items():
        scores, run = model.predict(pairs), defaultdict(dict)
        first = scores if first is None else first
        for (query, document), score in zip(ids, scores.tolist(), strict=True):
            run[query][document] = score
        error = np.sqrt(np.mean((scores - first) ** 2))
        print(f"{name}: nDCG@10 {ndcg(judged, run):.4f}, scores off by {error:.2f}.", flush=True)
    return pairs, pairs, CrossEncoder.predict


def main(kind, folder, named):
    load, score = {"embed": (SentenceTransformer, embed), "rerank": (CrossEncoder, rerank)}[kind]
    models = {
        name: load(path, backend="openvino" if any(Path(path).glob("**/*.xml")) else "torch")
        for name, path in named.items()
    }
    rows, singles, run = score(models, *read(folder))
    rows, singles = random.Random(0).sample(rows, TIMED_ROWS), random.Random(0).sample(singles, 50)
    timed = {name: model for name, model in models.items() if model.backend == "openvino"}
    rates, latencies = defaultdict(list), defaultdict(list)
    for _ in range(ROUNDS + 1):  # the first warms up
        for name, model in timed.items():
            start = time.perf_counter()
            run(model, rows)
            middle = time.perf_counter()
            run(model, singles, batch_size=1)
            rates[name].append(len(rows) / (middle - start))
            latencies[name].append(1000 * (time.perf_counter() - middle) / len(singles))
    print_hardware()
    for name in timed:
        ratios = np.divide(rates[name], rates[next(iter(timed))])[1:].tolist()
        print(
            f"{name}: {spread(rates[name][1:], 0)} documents a second, {spread(ratios)} times "
            f"{next(iter(timed))}'s. One at a time: {spread(latencies[name][1:])} ms."
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), dict(one.split("=", 1) for one in sys.argv[3:]))

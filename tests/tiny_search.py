"""Tiny embedders and rerankers, saved by sentence-transformers itself, and data to search."""

import json
import random

import pytrec_eval
import tiny
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

WORDS = [*tiny.GOOD, *tiny.BAD, *tiny.FILLER]
EXACT = {"ov_config": {"INFERENCE_PRECISION_HINT": "f32"}}


def save_embedder(folder, family="bert", after=None, pooling=None, layers=1, length=24, **settings):
    torch.manual_seed(0)
    pad = {"pad_token_id": 0} if family != "mpnet" else {}
    encoder = transformers.AutoModel.from_config(
        tiny.config(family, layers, initializer_range=0.1, **pad)
    )
    tiny.save(encoder, folder / "encoder")
    parts = [
        modules.Transformer(str(folder / "encoder"), max_seq_length=length),
        modules.Pooling(tiny.WIDTH, **pooling or {}),
        *([modules.Normalize()] if after is None else after),
    ]
    SentenceTransformer(modules=parts, **settings).save(
        str(folder / "model"), create_model_card=False
    )
    return folder / "model"


def save_reranker(folder):
    identity = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    return tiny.save(tiny.classifier(labels=["LABEL_0"], layers=1, **identity), folder)


def collection(documents=120, queries=40, seed=0):
    """Each document has a few words of its own, and each query those of one document."""
    generator = random.Random(seed)
    corpus, asked, judged = {}, {}, {}
    for number in range(documents):
        own = generator.sample(WORDS, 4)
        sentences = (" ".join(generator.choices(own, k=5)) for _ in range(generator.randint(1, 6)))
        corpus[f"d{number}"] = {"title": " ".join(own[:2]), "text": ". ".join(sentences)}
        if number < queries:
            asked[f"q{number}"] = " ".join(["a", *generator.sample(own, 4), "a"])
            others = generator.sample(range(queries, documents), 2)
            judged[f"q{number}"] = {f"d{number}": 2, f"d{others[0]}": 1, f"d{others[1]}": 0}
    return corpus, asked, judged


def write_lines(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def write_qrels(file, judged):
    file.parent.mkdir(parents=True, exist_ok=True)
    lines = [f"{q}\t{d}\t{gain}\n" for q, gains in judged.items() for d, gain in gains.items()]
    file.write_text("".join(["query-id\tcorpus-id\tscore\n", *lines]))


def write_beir(folder, corpus, asked, judged):
    write_lines(folder / "corpus.jsonl", [{"_id": key} | one for key, one in corpus.items()])
    write_lines(folder / "queries.jsonl", [{"_id": k, "text": text} for k, text in asked.items()])
    if judged:
        write_qrels(folder / "qrels/test.tsv", judged)
    return folder


def texts_of(corpus):
    return [f"{one['title']} {one['text']}" for one in corpus.values()]


def trec_mean(judged, run, measure="ndcg_cut_10"):
    found = pytrec_eval.RelevanceEvaluator(judged, {"ndcg_cut.10", "recall.10", "recip_rank"})
    values = [one[measure] for one in found.evaluate(run).values()]
    return sum(values) / len(values)

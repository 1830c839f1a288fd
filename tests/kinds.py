"""A tiny model of each task, and rows to ask it about."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import tiny_search
import tiny_tokens
import transformers

KINDS = ("classifier", "topics", "ratings", "embedder", "reranker", "tagger", "reader", "llama")
KINDS += ("vit", "resnet", "wav2vec2")
SPELLED = {"negative": "Not_Happy", "positive": "Happy"}
VALIDATION = [(text, SPELLED[label]) for text, label in tiny.reviews(100, seed=2)]
EXACT = "runtime.precision=f32"


def job_of(kind, folder, family_job, lm_job):
    """Writes a tiny checkpoint and its data, and returns the overrides that name them."""
    data, model = folder / "data", folder / "checkpoint"
    match kind:
        case "classifier":
            train = [(text, SPELLED[label]) for text, label in tiny.reviews(320, seed=1)]
            return [f"data.path={tiny.write_splits(data, train, VALIDATION)}"]
        case "topics":
            kind = {"problem_type": "multi_label_classification"}
            tiny.save(tiny.classifier(labels=list(tiny.TOPICS), layers=1, **kind), model)
            tiny.write_topics(data)
        case "ratings":
            tiny.save(tiny.classifier(labels=["score"], layers=1, problem_type="regression"), model)
            tiny.write_ratings(data)
        case "embedder" | "reranker":
            model = getattr(tiny_search, f"save_{kind}")(model)
            tiny_search.write_beir(data, *tiny_search.collection(50, 20))
        case "tagger":
            tags = dict(enumerate(tiny_tokens.TAGS))
            tiny_tokens.save(transformers.AutoModelForTokenClassification, model, id2label=tags)
            tiny_tokens.write_conll(data / "validation.conll", tiny_tokens.sentences(40, 2))
            tiny_tokens.write_conll(data / "train.conll", tiny_tokens.sentences(120, 1))
        case "reader":
            tiny_tokens.save(transformers.AutoModelForQuestionAnswering, model)
            tiny_tokens.write_squad(data / "validation.json", tiny_tokens.articles(8, 2))
        case "llama":
            return [*lm_job(kind)[:-1], "similarity.enabled=false"]
        case "wav2vec2":
            return [*family_job(kind), "data.max_length=3000"]
        case _:
            return list(family_job(kind))
    return [f"model.id={model}", f"data.path={data}"]


def requests_for(kind, overrides, folder):
    """Returns some rows for `Predictor.predict`, and a table of them for `runner.predict`."""
    texts = [text for text, _ in tiny.reviews(12, seed=5)] + ["Good, GREAT é " * 90]
    rows, header = texts, ["text"]
    if kind in ("reader", "reranker"):
        rows, header = [["bad?", text] for text in texts], ["question", "text"]
    if kind in ("vit", "resnet", "wav2vec2"):
        data = Path(
            next(one for one in overrides if one.startswith("data.path=")).partition("=")[2]
        )
        rows, header = list(map(str, sorted(data.glob("validation/*/*"))[::3])), ["path"]
    cells = rows if header[1:] else [[row] for row in rows]
    return rows, tiny.write_csv(folder / f"{kind}.csv", cells, header)


WITHOUT_TORCH = """
import json, sys
for name in ("torch", "transformers", "scipy.signal", "scipy.special"):
    sys.modules[name] = None
import runner
asked = json.load(sys.stdin)
print(json.dumps([runner.Predictor.load(folder).predict(rows) for folder, rows in asked]))
"""


def predict_without_torch(folders_and_rows):
    asked = json.dumps([(str(folder), rows) for folder, rows in folders_and_rows])
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH], input=asked, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def assert_same_answers(kind, found, predictions_file):
    """Compares with the columns that `runner.predict` added."""
    tolerance = 2e-2 if kind == "classifier" else 1e-5  # that one may run in bf16
    written = map(json.loads, predictions_file.read_text().splitlines())
    for answer, row in zip(found, written, strict=True):
        assert list(answer) == [name for name in row if name in ("prediction", "score")], kind
        for name, value in answer.items():
            expected = row[name] if kind == "tagger" else pytest.approx(row[name], abs=tolerance)
            assert value == expected, kind

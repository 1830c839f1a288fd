"""The published benchmark of the cascade, and of the look-up student beside Model2Vec."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cascade_checks
import numpy as np
import pandas as pd
import timing
from published import MINILM, UNTIMED
from workspace import DATA, Figures, Workspace

from runner import Predictor, Result

LABEL_COLUMNS = {"banking77": "category", "clinc": "intent", "ag-news": "topic"}
WITH_PEER = ("banking77", "ag-news")
SINGLE_ROWS = 400
ROUNDS = 7


def measure(work: Workspace) -> Figures:
    sets = {name: _jobs(work, name, column) for name, column in LABEL_COLUMNS.items()}
    job = ("model=distilbert", f"data.path={DATA / 'sst2'}")
    sets["sst2"] = {
        "int8": work.job("sst2-int8", *job, "algorithm=quantization", UNTIMED),
        "cascade": _cascade(work, "sst2-cascade", *job),
    }
    for name in WITH_PEER:
        data = (DATA / name, LABEL_COLUMNS[name])
        work.peer(f"{name}-peer", "model2vec_classifier.py", MINILM, *data)
    for name, models in sets.items():
        _add_timings(work, name, models)
    return {
        "sets": sets,
        "beside_model2vec": {name: _beside_model2vec(work, name) for name in WITH_PEER},
        "clinc": cascade_checks.on_clinc(work, _rows("clinc", "validation")),
    }


def _jobs(work: Workspace, name: str, column: str) -> dict[str, Figures]:
    data = (f"data.path={DATA / name}", f"data.label_column={column}")
    encoder = ("model=minilm", "model.task=text_classification")
    int8 = work.job(f"{name}-int8", *encoder, *data, "algorithm=quantization", UNTIMED)
    baseline = ("model=custom", f"model.id={work.folder / f'{name}-int8/baseline'}")
    texts = f"data.path={_without_labels(work, name)}"
    models = {
        "int8": int8,
        "cascade": _cascade(work, f"{name}-cascade", *baseline, *data),
        "unlabelled": _cascade(work, f"{name}-unlabelled", *baseline, texts),
    }
    if name in WITH_PEER:
        alone = ("algorithm=lookup_student", UNTIMED)
        models["student"] = work.job(f"{name}-student", *baseline, *data, *alone)
    return models


def _cascade(work: Workspace, name: str, *overrides: str) -> Figures:
    figures = work.job(name, *overrides, "algorithm=cascade_int8")
    facts = Result.load(work.folder / name).facts.cascade
    assert facts is not None
    point = facts.chosen or facts.points[0]
    return figures | {"threshold_rows": facts.rows, "bound": round(point.bound, 5)}


def _rows(name: str, split: str) -> pd.DataFrame:
    if name == "sst2":
        return pd.read_csv(DATA / f"sst2/{split}.tsv", sep="\t", quoting=3)
    return pd.read_csv(DATA / f"{name}/{split}.csv")


def _without_labels(work: Workspace, name: str) -> Path:
    (folder := work.folder / f"{name}-texts").mkdir(exist_ok=True)
    for split in ("train", "validation"):
        _rows(name, split)[["text"]].to_csv(folder / f"{split}.csv", index=False)
    return folder


def _add_timings(work: Workspace, name: str, models: Mapping[str, Figures]) -> None:
    texts, int8 = list(_rows(name, "validation").iloc[:, 0]), work.model(f"{name}-int8")
    timings = timing.compare(
        {model: work.model(f"{name}-{model}") for model in models},
        rows=timing.real_rows(texts, int8, SINGLE_ROWS),
        batches=timing.real_rows(texts, int8, len(texts) // 32, 32),
        large_batches=timing.real_rows(texts, int8, len(texts) // 256, 256),
    )
    for model, figures in models.items():
        figures |= timings[model]


def _beside_model2vec(work: Workspace, name: str) -> Figures:
    """Each goes from texts to class names through its own library, so tokenizing is included."""
    from model2vec.inference import StaticModelPipeline

    rows = _rows(name, "validation")
    texts, labels = list(rows["text"]), list(rows[LABEL_COLUMNS[name]])
    student = Predictor.load(work.model(f"{name}-student"))
    classifiers: dict[str, Callable[[Sequence[str]], Any]] = {
        "student": lambda texts: [answer["prediction"] for answer in student.predict(texts)],
        "model2vec": StaticModelPipeline.from_pretrained(work.model(f"{name}-peer")).predict,
    }
    seconds: dict[str, list[tuple[float, float]]] = {model: [] for model in classifiers}
    for _ in range(ROUNDS):
        for model, classify in classifiers.items():
            start = time.perf_counter()
            classify(texts)
            between = time.perf_counter()
            for text in texts[:SINGLE_ROWS]:
                classify([text])
            seconds[model].append((between - start, time.perf_counter() - between))
    figures = {}
    for model, classify in classifiers.items():
        whole, singly = map(statistics.median, zip(*seconds[model], strict=True))
        figures[model] = {
            "accuracy": round(float(np.mean(np.array(classify(texts)) == labels)), 5),
            "rows_a_second": round(len(texts) / whole),
            "ms": round(1000 * singly / SINGLE_ROWS, 3),
        }
    return figures

"""The published benchmark of a student that is made from class names and unlabelled rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import scipy
import transformers
from published import UNTIMED
from workspace import DATA, Figures, Workspace

from runner import Predictor, Result
from runner.config import RuntimeConfig
from runner.runtime.saved_model import SavedModel

TEACHER = "facebook/bart-large-mnli"
LABEL_COLUMNS = {"sst2": "label", "ag-news": "topic", "banking77": "category"}
COMPARED_ROWS = 50
METRICS = ("eval_samples", "baseline_eval_samples", "teacher_rows", "teacher_changed_share")
METRICS += ("throughput", "baseline_throughput")


def measure(work: Workspace) -> Figures:
    sets = {name: _student(work, name) for name in LABEL_COLUMNS}
    return {"sets": sets, "pipeline": _beside_the_pipeline(work, "ag-news")}


def _student(work: Workspace, name: str) -> Figures:
    figures = work.job(name, *_data(work, name), "algorithm=student_int8")
    metrics = Result.load(work.folder / name).metrics
    peak = max(value for name, value in metrics.items() if name.startswith("peak_rss_mb/"))
    figures["peak_gb"] = round(peak / 1000, 1)
    return figures | {one: round(metrics[one], 5) for one in METRICS if one in metrics}


def _data(work: Workspace, name: str) -> tuple[str, ...]:
    """Writes the training rows without their labels, and the classes' names."""
    (folder := work.folder / f"{name}-data").mkdir(exist_ok=True)
    _rows(name, "train")[["text"]].to_csv(folder / "train.csv", index=False)
    _rows(name, "validation").to_csv(folder / "validation.csv", index=False)
    (classes := work.folder / f"{name}-classes.txt").write_text("\n".join(_classes(name)))
    return "model=zero_shot", f"data.path={folder}", f"data.classes={classes}"


def _classes(name: str) -> list[str]:
    return sorted(set(_rows(name, "validation")["label"]))


def _rows(name: str, split: str) -> pd.DataFrame:
    if name != "sst2":
        rows = pd.read_csv(DATA / f"{name}/{split}.csv")
        return rows.rename(columns={LABEL_COLUMNS[name]: "label"})
    rows = pd.read_csv(DATA / f"sst2/{split}.tsv", sep="\t", quoting=3)
    names = rows["label"].map({0: "negative", 1: "positive"})
    return pd.DataFrame({"text": rows["sentence"], "label": names})


def _beside_the_pipeline(work: Workspace, name: str) -> Figures:
    """Compares every class's score from the exported baseline with transformers' own."""
    quick = ("algorithm=none", "zero_shot.baseline_minutes=0.1", UNTIMED)
    work.job("exported", *_data(work, name), *quick)
    texts, classes = list(_rows(name, "validation")["text"][:COMPARED_ROWS]), _classes(name)
    answers = transformers.pipeline("zero-shot-classification", TEACHER)(texts, classes)
    by_name = [dict(zip(one["labels"], one["scores"], strict=True)) for one in answers]
    expected = np.array([[scores[one] for one in classes] for scores in by_name])
    figures: Figures = {"rows": len(texts)}
    for precision in ("f32", "auto"):
        found = _scores(work.model("exported"), precision, texts)
        figures[precision] = {
            "largest_difference": float(np.abs(found - expected).max()),
            "same_class": int((found.argmax(1) == expected.argmax(1)).sum()),
        }
    return figures


def _scores(folder: Path, precision: str, texts: list[str]) -> np.ndarray:
    predictor = Predictor.load(folder)
    engine = predictor.open(SavedModel(folder), RuntimeConfig(precision=precision, threads=None))
    examples = predictor.encode([(text,) for text in texts])
    return scipy.special.softmax(predictor.logits(engine, examples, predictor.batch_size), 1)

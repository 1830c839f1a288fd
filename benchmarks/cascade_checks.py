"""Checks the clinc cascade's scores on out-of-scope rows, and its bound over random splits."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import openvino as ov
import pandas as pd
import transformers
from sklearn.metrics import roc_auc_score
from workspace import DATA, Figures, Workspace

from runner import Predictor
from runner.algorithms.cascade.threshold import Answers, choose, try_thresholds
from runner.plugins import Metric
from runner.runtime.early_exit import EARLY
from runner.runtime.openvino import read_ir

SPLITS, BUDGET, CONFIDENCE = 20, 0.01, 0.9


def on_clinc(work: Workspace, rows: pd.DataFrame) -> Figures:
    texts = list(rows["text"])
    others = (DATA / "clinc-out-of-scope.txt").read_text("utf-8").splitlines()
    baseline = transformers.pipeline(
        "text-classification", str(work.folder / "clinc-int8/baseline")
    )
    answers = {"baseline": baseline([*texts, *others])}
    for name in ("cascade", "unlabelled"):
        answers[name] = Predictor.load(work.model(f"clinc-{name}")).predict([*texts, *others])
    is_in_scope = np.arange(len(texts) + len(others)) < len(texts)
    figures: Figures = {"auroc": {}, "exceeded": {}}
    for name, found in answers.items():
        scores = [answer["score"] for answer in found]
        figures["auroc"][name] = round(roc_auc_score(is_in_scope, scores), 4)

    numbers = baseline.model.config.label2id
    expected = np.array([numbers[answer["label"]] for answer in answers["baseline"][: len(texts)]])
    for name, labels in (("cascade", rows["intent"].map(numbers).to_numpy()), ("unlabelled", None)):
        first, second, margins = _both_stages(work.model(f"clinc-{name}"), texts)
        figures["exceeded"][name] = _times_exceeded(first, second, expected, labels, margins)
    return figures


def _both_stages(folder: Path, texts: Sequence[str]) -> tuple[np.ndarray, ...]:
    """Returns each stage's answers for every row, and the margins, from a saved cascade."""
    model, predictor = read_ir(folder), Predictor.load(folder)
    [branch] = [op for op in model.get_ops() if op.get_type_name() == "If"]
    comparison = model.output(EARLY).get_node().input_value(0).get_node()
    never = ov.opset13.constant(np.float32(np.inf))
    comparison.input(1).replace_source_output(never.output(0))
    model.add_outputs([branch.input_value(1), comparison.input_value(0)])
    compiled = ov.compile_model(model, "CPU")
    examples = predictor.encode([predictor.read_row(text) for text in texts])
    outputs = [compiled(predictor.collate([row])).to_tuple() for row in examples]
    second, _, first, margins = map(np.concatenate, zip(*outputs, strict=True))
    return first.argmax(1), second.argmax(1), margins


def _times_exceeded(
    first: np.ndarray,
    second: np.ndarray,
    baseline: np.ndarray,
    labels: np.ndarray | None,
    margins: np.ndarray,
) -> int:
    """One half of the rows chooses the threshold, and the other measures the loss."""
    truth, exceeded = baseline if labels is None else labels, 0
    for seed in range(SPLITS):
        half, other = np.array_split(np.random.default_rng(seed).permutation(len(first)), 2)
        known = None if labels is None else labels[half]
        answers = Answers(first[half], second[half], baseline[half], known, margins[half])
        chosen = choose(try_thresholds(answers, {Metric("accuracy"): BUDGET}, CONFIDENCE), BUDGET)
        found = np.where(margins >= chosen.threshold, first, second) if chosen else second
        lost = np.sum((baseline == truth)[other]) - np.sum((found == truth)[other])
        exceeded += int(lost > BUDGET * len(other))
    return exceeded

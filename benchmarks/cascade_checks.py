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

SPLITS, CONFIDENCE = 20, 0.9
BUDGETS = (0.005, 0.01)  # with labels, no threshold loses the larger one on all the rows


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
        answers = Answers(first, second, expected, labels, margins)
        figures["exceeded"][name] = {str(one): _times_exceeded(answers, one) for one in BUDGETS}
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


def _times_exceeded(pool: Answers, budget: float) -> dict[str, int]:
    """Half of the rows choose the threshold.

    The bound is for the mean loss, for which all the rows stand. The other half alone measures
    that loss with an error of its own.
    """
    truth = pool.baseline if pool.labels is None else pool.labels
    exceeded = {"all_rows": 0, "other_half": 0}
    for seed in range(SPLITS):
        half, other = np.array_split(np.random.default_rng(seed).permutation(len(truth)), 2)
        answers = Answers(*(None if one is None else one[half] for one in vars(pool).values()))
        chosen = choose(try_thresholds(answers, {Metric("accuracy"): budget}, CONFIDENCE), budget)
        is_early = pool.margins >= (chosen.threshold if chosen else np.inf)
        found = np.where(is_early, pool.first, pool.second)
        lost = (pool.baseline == truth).astype(int) - (found == truth)
        exceeded["all_rows"] += int(lost.mean() > budget)
        exceeded["other_half"] += int(lost[other].mean() > budget)
    return exceeded

"""Compares two classifiers on the same rows."""

import numpy as np
from scipy import special, stats

from runner.core.result import Metrics
from runner.plugins import UNLABELLED

ROWS_AT_ONCE = 256


def compare(logits: np.ndarray, baseline_logits: np.ndarray, labels: np.ndarray) -> Metrics:
    predicted, baseline_predicted = logits.argmax(-1), baseline_logits.argmax(-1)
    agreement = float(np.mean(predicted == baseline_predicted))
    known = labels != UNLABELLED
    if not known.any():
        return {"agreement": agreement, "eval_samples": len(labels)}

    right, baseline_right = (predicted == labels)[known], (baseline_predicted == labels)[known]
    lost, gained = int(np.sum(baseline_right & ~right)), int(np.sum(right & ~baseline_right))
    low, high = paired_interval(lost, gained, len(right))
    top5 = {}
    if logits.shape[-1] > 5:
        for name, scores in {"accuracy": logits, "baseline_accuracy": baseline_logits}.items():
            top5[f"{name}_top5"] = float(np.mean(_ranks(scores, labels)[known] < 5))
    return top5 | {
        "accuracy": float(right.mean()),
        "baseline_accuracy": float(baseline_right.mean()),
        "accuracy_drop": (lost - gained) / len(right),
        "accuracy_drop_low": low,
        "accuracy_drop_high": high,
        "agreement": agreement,
        "eval_loss": accuracy_and_loss(logits, labels)["loss"],
        "eval_samples": len(right),
    }


def accuracy_and_loss(logits: np.ndarray, labels: np.ndarray) -> Metrics:
    """Over the labelled rows, if there are any."""
    known = np.flatnonzero(labels != UNLABELLED)
    if not len(known):
        return {}
    # In parts, since a float64 copy of 50,000 rows of 1,000 logits would set the job's peak.
    losses = [
        -special.log_softmax(logits[rows].astype(np.float64), -1)[
            np.arange(len(rows)), labels[rows]
        ]
        for rows in np.array_split(known, -(-len(known) // ROWS_AT_ONCE))
    ]
    return {
        "accuracy": float(np.mean((logits.argmax(-1) == labels)[known])),
        "loss": float(np.concatenate(losses).mean()),
    }


def _ranks(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How many classes come before each row's label. The lower index wins a tie, as in argmax."""
    own = np.take_along_axis(logits, labels[:, None], -1)
    is_earlier = np.arange(logits.shape[-1]) < labels[:, None]
    return np.asarray(((logits > own) | ((logits == own) & is_earlier)).sum(-1))


def paired_interval(lost: int, gained: int, rows: int) -> tuple[float, float]:
    """Agresti and Min's 95% interval: half a row more in each cell keeps it honest near zero."""
    total = rows + 2
    centre = (lost - gained) / total
    spread = np.sqrt(lost + gained + 1 - (lost - gained) ** 2 / total) / total
    margin = float(stats.norm.ppf(0.975) * spread)
    return max(centre - margin, -1.0), min(centre + margin, 1.0)


def defect(logits: np.ndarray, labels: np.ndarray) -> str | None:
    """Why these outputs are useless, as the rest of a sentence about the model, or None."""
    predicted = logits.argmax(-1)
    known = labels != UNLABELLED
    classes = np.unique(labels[known])
    if len(classes) != 1 and len(predicted) > 1 and len(np.unique(predicted)) == 1:
        return "predicts one class for every row"
    if len(classes) < 2:
        return None
    # What guesses would score that name each class as often as the model does.
    chance = sum(np.mean(labels[known] == c) * np.mean(predicted[known] == c) for c in classes)
    right, rows = int(np.sum((predicted == labels)[known])), int(known.sum())
    if stats.binomtest(right, rows, chance, alternative="greater").pvalue > 0.05:
        return f"scores {right / rows:.1%} on {rows} rows, which is no better than chance"
    return None

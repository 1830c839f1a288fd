"""Compares two classifiers on the same rows."""

import numpy as np
from scipy import special, stats

from runner.plugins import UNLABELLED
from runner.result import Metrics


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
        best = np.argsort(-logits[known], axis=-1, kind="stable")[:, :5]
        top5["accuracy_top5"] = float((best == labels[known, None]).any(-1).mean())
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
    logits, labels = logits[labels != UNLABELLED], labels[labels != UNLABELLED]
    if not len(labels):
        return {}
    log_probabilities = special.log_softmax(logits.astype(np.float64), axis=-1)
    return {
        "accuracy": float(np.mean(logits.argmax(-1) == labels)),
        "loss": float(-log_probabilities[np.arange(len(labels)), labels].mean()),
    }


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

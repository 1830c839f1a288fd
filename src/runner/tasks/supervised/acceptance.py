"""What compression does to a classifier's scores, and to the rows that a threshold accepts."""

from dataclasses import dataclass

import numpy as np
import scipy

from runner.measure.quality import agresti_min_interval
from runner.records.result import Metrics

FEWEST_DIGITS, MOST_DIGITS = 2, 12


@dataclass(frozen=True)
class ScoredAnswers:
    """One model's answers to the evaluation rows."""

    scores: np.ndarray  # of the class that it predicts
    is_wrong: np.ndarray  # False for a row without a label


def score_metrics(model: ScoredAnswers, baseline: ScoredAnswers) -> Metrics:
    changes = model.scores - baseline.scores
    return {
        "score_shift": float(changes.mean()),
        "score_rmse": float(np.sqrt(np.square(changes).mean())),
    }


def threshold_metrics(
    model: ScoredAnswers, baseline: ScoredAnswers, is_labelled: np.ndarray, threshold: float
) -> Metrics:
    accepted, was_accepted = model.scores >= threshold, baseline.scores >= threshold
    metrics: Metrics = {}
    for prefix, answers, rows in (("", model, accepted), ("baseline_", baseline, was_accepted)):
        metrics[f"{prefix}accepted_rows"] = int(rows.sum())
        metrics |= _share(f"{prefix}coverage", rows)
        metrics |= _share(f"{prefix}accepted_error", answers.is_wrong[rows & is_labelled])
    lost, gained = int(np.sum(was_accepted & ~accepted)), int(np.sum(accepted & ~was_accepted))
    low, high = agresti_min_interval(lost, gained, len(accepted))
    return metrics | {
        "coverage_drop": (lost - gained) / len(accepted),
        "coverage_drop_low": low,
        "coverage_drop_high": high,
        "crossed_rows": lost + gained,
        "equivalent_threshold": equivalent_threshold(
            model.scores, int(was_accepted.sum()), threshold
        ),
    }


def _share(name: str, flags: np.ndarray) -> Metrics:
    """Returns the share with its exact 95% interval, or nothing for no rows."""
    if not len(flags):
        return {}
    low, high = scipy.stats.binomtest(int(flags.sum()), len(flags)).proportion_ci()
    return {name: float(flags.mean()), f"{name}_low": float(low), f"{name}_high": float(high)}


def equivalent_threshold(scores: np.ndarray, wanted_rows: int, threshold: float) -> float:
    """Returns a threshold that accepts so many rows, or as nearly as equal scores allow."""
    # Each lets in the rows of one more distinct score, from the highest down.
    levels = np.unique(np.append(scores, 1.0))[::-1]
    counts = len(scores) - np.searchsorted(np.sort(scores), levels)
    place = int(np.abs(counts - wanted_rows).argmin())
    highest, too_low = float(levels[place]), float(np.append(levels, 0)[place + 1])
    if too_low < threshold <= highest:
        return threshold
    # It has as few digits as will do, so that the figure that is shown is the figure to use.
    middle = (highest + too_low) / 2
    rounded = (round(middle, digits) for digits in range(FEWEST_DIGITS, MOST_DIGITS))
    return next((value for value in rounded if too_low < value <= highest), highest)


def score_finding(metrics: Metrics) -> str:
    return (
        f"The score of the predicted class moved by {metrics['score_shift']:+z.3f} on average, and "
        f"by {metrics['score_rmse']:.3f} in root mean square."
    )


def threshold_findings(metrics: Metrics, threshold: float) -> list[str]:
    findings = [
        f"At a threshold of {threshold}, the model {_acceptance(metrics, '')}. The baseline "
        f"{_acceptance(metrics, 'baseline_')}. The ranges are 95% intervals."
    ]
    # Adding zero keeps a minus sign off it.
    change, low, high = (
        0 - 100 * metrics[f"coverage_drop{end}"] + 0 for end in ("", "_high", "_low")
    )
    findings.append(
        f"{metrics['crossed_rows']} row(s) crossed the threshold, and the accepted share changed "
        f"by {change:+z.1f} points ({low:+z.1f} to {high:+z.1f})."
    )
    if (equivalent := metrics["equivalent_threshold"]) != threshold:
        findings[-1] += f" On these rows, a threshold of {equivalent} restores the old share."
    return findings


def _acceptance(metrics: Metrics, prefix: str) -> str:
    def share(name: str) -> str:
        value, low, high = (metrics[f"{prefix}{name}{end}"] for end in ("", "_low", "_high"))
        return f"{value:.1%} ({low:.1%} to {high:.1%})"

    words = f"accepts {metrics[f'{prefix}accepted_rows']} rows, or {share('coverage')}"
    if f"{prefix}accepted_error" in metrics:
        words += f", and is wrong on {share('accepted_error')} of them"
    return words

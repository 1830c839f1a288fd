"""Shows where a model differs from its baseline: by class, and row by row."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.core.spreadsheet import write_csv
from runner.plugins import ClassCounts, Comparison
from runner.records.facts import Facts
from runner.records.result import CHANGES_FILE, CLASSES_FILE, TO_LABEL_FILE

if TYPE_CHECKING:
    from runner.job import Job

FEWEST_ROWS = 3  # of a class, below which missing them all may be chance
FEWEST_RIGHT = 5  # that the baseline needs, for half of them to mean something
NAMES_SHOWN = 8
FIGURES = ("predicted", "precision", "recall", "f1")


def record_changes(job: "Job", comparison: Comparison) -> None:
    if classes := comparison.class_counts():
        header = ["class", "rows", *(f"{own}{one}" for one in FIGURES for own in ("baseline_", ""))]
        lines = (_line(name, counts) for name, counts in classes.items() if any(counts))
        write_csv(job.folder / CLASSES_FILE, chain([[*header, "f1_drop"]], lines))
        _warn_of_lost_classes(job, classes)
    if (changed := comparison.changed_rows()) is not None:
        count = comparison.changed_answers()
        job.reporter.facts(Facts(changed_rows=len(changed) if count is None else count))
        _write_if_any(job.folder / CHANGES_FILE, changed)
    _write_if_any(job.folder / TO_LABEL_FILE, comparison.rows_to_label())


def _write_if_any(file: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        write_csv(file, chain([rows[0].keys()], (row.values() for row in rows)))


def _line(name: str, counts: ClassCounts) -> list[object]:
    def figures(predicted: int, right: int) -> tuple[float, ...]:
        shares = (predicted, counts.rows, (predicted + counts.rows) / 2)
        return predicted, *(right / whole if whole else 0.0 for whole in shares)

    before = figures(counts.baseline_predicted, counts.baseline_right)
    after = figures(counts.predicted, counts.right)
    return [name, counts.rows, *chain(*zip(before, after, strict=True)), before[-1] - after[-1]]


def _warn_of_lost_classes(job: "Job", classes: Mapping[str, ClassCounts]) -> None:
    never = [name for name, one in classes.items() if one.rows >= FEWEST_ROWS and not one.predicted]
    if never:
        also = sum(not classes[name].baseline_predicted for name in never)
        advice = "Choose a milder recipe."
        if also:
            advice = f"Nor does the baseline predict {also} of them, so it needs more such rows."
        job.reporter.warn(
            f"The model never predicts {len(never)} of its {len(classes)} classes, although the "
            f"evaluation data has them: {some_names(never)}. {advice}",
            "class_never_predicted",
        )
    if lost := [
        f"{name} ({one.baseline_right} to {one.right})"
        for name, one in classes.items()
        if one.baseline_right >= max(FEWEST_RIGHT, 2 * one.right) and name not in never
    ]:
        job.reporter.warn(
            f"In {len(lost)} class(es) the model gets at most half as many right as the baseline: "
            f"{some_names(lost)}. {CLASSES_FILE} has each class. Choose a milder recipe.",
            "class_lost",
        )


def some_names(names: Sequence[str]) -> str:
    rest = f" and {len(names) - NAMES_SHOWN} more" if names[NAMES_SHOWN:] else ""
    return ", ".join(names[:NAMES_SHOWN]) + rest

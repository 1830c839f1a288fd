"""What a zero-shot job says of its teacher and its timing."""

from pathlib import Path

from runner.config import Config
from runner.plugins import Wording
from runner.records.result import Result


class ZeroShotWording(Wording):
    snippet = Path(__file__).with_name("snippet.py.jinja")
    baseline_advice = "data.classes, data.hypothesis and the printed label mapping"

    def notes(self, result: Result, config: Config) -> list[str]:
        metrics, notes = result.metrics, []
        if "teacher_rows" in metrics:
            notes.append(
                "The student learned from the classes' names and from how the training rows "
                f"cluster. The teacher was asked about {metrics['teacher_rows']:,} of those rows, "
                f"in {metrics['teacher_pairs']:,} passes. In the end, "
                f"{metrics['teacher_changed_share']:.1%} of all the rows had another class than "
                "without it."
            )
        if rows := metrics.get("baseline_timed_rows"):
            notes.append(
                f"The baseline runs once for each class, and was timed on {rows:,} row(s). For "
                "its rows a second, each batch had as many rows as make about 32 passes."
            )
        return notes

    def next_step(self, result: Result, usual: str) -> str | None:
        if not result.facts.student:
            return usual
        if "accuracy" not in result.metrics:  # a drop in agreement need not be a loss
            return None
        return (
            "To lose less, describe each class in data.classes, give more text, raise "
            "zero_shot.teacher_minutes, or label some training rows and say "
            "zero_shot.use_labels=true."
        )

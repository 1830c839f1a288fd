"""What the summary, the report and the model card say for one task."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.config import Config
from runner.records.result import Result


class Wording:
    """A task overrides whatever the defaults say wrongly of it."""

    # A Jinja template of the card's Python example. None: the example only loads the IR.
    snippet: Path | None = None
    library: str = "openvino"  # the Hub's `library_name`
    pipeline_tag: str | None = None  # None: the predictor's `export_task`
    agreement: str = "The models agree on {:.1%} of the predictions."
    demo_notice: str = (
        "This was a demo on the bundled sample of model-labelled text, so its quality says nothing "
        "about your task. For real data add data.path=FOLDER, or a hub set with data=."
    )
    # What to check when the baseline is no better than chance. None: the labels.
    baseline_advice: str | None = None
    static_shapes_note: str | None = None  # for the card's section on static shapes

    def __init__(self, snippet: Path | None = None) -> None:
        self.snippet = snippet or self.snippet

    def snippet_values(self, result: Result) -> Mapping[str, Any]:
        """Returns the variables that `snippet` needs besides those that every card has."""
        return {}

    def notes(self, result: Result, config: Config) -> list[str]:
        """Returns sentences that explain the task's own metrics."""
        return []

    def next_step(self, result: Result, usual: str) -> str | None:
        """Returns what to try when the model has lost too much. `usual` is what others get."""
        return usual

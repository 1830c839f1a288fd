"""What a person sees while a job runs."""

import time
from datetime import timedelta

from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from runner.config import Config
from runner.core.events import Event
from runner.core.terminal import PlainConsole, printable
from runner.records.result import LOG_FILE, Result
from runner.report.points import tuning_note
from runner.report.summary import print_summary

PLAIN_LINE_SECONDS = 60


class JobConsole:
    """A progress bar on a terminal; elsewhere, a plain line now and then."""

    def __init__(self) -> None:
        # No wrapping: commands get copied.
        self._out, self._errors = (
            PlainConsole(stderr=stderr, soft_wrap=True) for stderr in (False, True)
        )
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("left"),
            TimeRemainingColumn(),
            console=self._out,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=600,  # so that a pause for scoring does not upset the estimate
        )
        self._task: TaskID | None = None
        self._label, self.stage = "", "start-up"
        self._reused = False
        self._last_line = time.monotonic()

    def __enter__(self) -> "JobConsole":
        if self._out.is_terminal:
            self._progress.start()
        self._advance("Starting", 0, None)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._out.is_terminal:
            self._progress.stop()

    def show(self, event: Event) -> None:
        match event["kind"]:
            case "stage":
                self.stage, self._reused = event["name"], False
                self._advance(self.stage, 0, None)
            case "progress":
                self._advance(event["label"], event["done"], event["total"])
            case "reused" if event["name"] == self.stage:
                self._reused = True
            case "reused":
                self._out.print(f"  Reused {event['name']} from the cache.")
            case "note":
                self._out.print(f"  {event['text']}")
            case "warning":
                self._out.print(f"  Warning: {event['text']}", style="yellow")
            case "metrics" if (seconds := event["values"].get(f"time/{self.stage}")) is not None:
                outcome = "reused from the cache" if self._reused else f"done in {seconds:.1f} s"
                has_no_steps = event["values"].get("train/steps") == 0
                title = "compression without training" if has_no_steps else self.stage
                self._out.print(f"{title}: {outcome}", style="dim")

    def conclude(self, result: Result, config: Config | None, ui_command: str | None) -> None:
        if config and result.status in ("finished", "gate_failed") and "size_mb" in result.metrics:
            if config.tuning.only:
                self._out.print(f"  {tuning_note(result)}\n  Model: {result.model_folder}")
            else:
                print_summary(self._out, result, config, ui_command)
        if result.status == "finished":
            return
        heading = {"gate_failed": "Gate failed", "skipped": "Skipped"}.get(result.status, "Error")
        self._errors.print(f"{heading}: {result.error}", style="red")
        if result.status != "skipped" and (result.folder / LOG_FILE).exists():
            self._errors.print(f"Log: {result.folder / LOG_FILE}")

    def _advance(self, label: str, done: float, total: float | None) -> None:
        if self._task is None or label != self._label:
            if self._task is not None:
                self._progress.remove_task(self._task)
            self._task, self._label = self._progress.add_task(printable(label), total=total), label
            self._last_line = time.monotonic()
        self._progress.update(self._task, completed=done, total=total)
        if self._out.is_terminal or time.monotonic() - self._last_line < PLAIN_LINE_SECONDS:
            return
        task = self._progress.tasks[0]
        if task.time_remaining is not None:
            left = timedelta(seconds=round(task.time_remaining))
            self._out.print(f"  {label}: {task.percentage:.0f}%, {left} left")
            self._last_line = time.monotonic()

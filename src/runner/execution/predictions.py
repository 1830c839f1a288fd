"""Streams rows through a saved model into a file, and holds only one chunk of them at a time."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from runner.checkpoints import heads
from runner.checkpoints.finding import open_saved_model
from runner.checkpoints.saved import Origin
from runner.config import Config
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.core.files import written_aside
from runner.core.spreadsheet import as_cells
from runner.data.keys import refuse_unused_format_keys
from runner.data.requests import Requests, text_requests
from runner.measure.parity import require_finite
from runner.plugins import Checkpoint, Inputs, Task, registry
from runner.plugins.backend import Array
from runner.runtime.openvino import read_saved_ir
from runner.runtime.static_shapes import StaticRuntime, static_lengths
from runner.stages.saved_models import stated_task

CHUNK_CHARACTERS = 8_000_000
DIALECTS = {".csv": "excel", ".tsv": "excel-tab"}
Row = tuple[Mapping[str, Any], Sequence[Any] | None]  # its cells, and its request unless blank


class StreamingRuntime(StaticRuntime):
    """Reports its progress within a chunk, which a large model may take minutes for."""

    on_rows: Callable[[int], None]
    full_batch = 0  # smaller batches are filled up to a power of two

    def infer(self, adapted: Inputs) -> Array:
        rows = len(next(iter(adapted.values())))
        # OpenVINO keeps kernels for each shape, so new batch sizes would make its memory grow.
        if (size := min(1 << (rows - 1).bit_length(), self.full_batch)) > rows:
            adapted = {name: one[np.arange(size) % rows] for name, one in adapted.items()}
        found = super().infer(adapted)[:rows]
        require_finite(found)
        self.on_rows(rows)
        return found


class Predictor:
    def __init__(
        self, config: Config, origin: Origin | None, role: str | None, reporter: Reporter
    ) -> None:
        self._config, self._origin, self._reporter = config, origin, reporter
        checkpoint = open_saved_model(config.model, Path(config.model.id))
        name = config.model.task or stated_task(checkpoint) or _task_of_one_output(checkpoint)
        plugin = registry.load("task", name)
        if not plugin.serving:
            raise UserError(f"The task {name} cannot predict, since it defines no serve().")
        settings = config.similarity.model_dump() | {"role": role}
        self._task: Task = plugin.for_serving(checkpoint, settings)
        ir = read_saved_ir(Path(str(checkpoint.ir_folder)))
        self._engine = StreamingRuntime(ir, config.runtime)
        self._static_lengths = partial(static_lengths, ir, checkpoint.config, config.runtime)

    def read(self, source: Path, *, typed_columns: bool) -> Requests:
        """The columns that the model's job read come first, unless this input lacks them."""

        def open_with(data: Any) -> Requests:
            count = self._origin.texts_per_row if self._origin else None
            return self._task.read_requests(source, data) or text_requests(source, data, count)

        data = self._config.data.model_copy(update={"label_column": None})
        if not source.is_dir():
            refuse_unused_format_keys(data, [source])
        if not typed_columns and (data.text_column or data.text_pair_column):
            with suppress(UserError):
                return open_with(data)
            data = data.model_copy(update={"text_column": None, "text_pair_column": None})
        return open_with(data)

    def write(self, requests: Requests, output: Path) -> int:
        """Returns the number of rows. The file appears only once it is whole."""
        table, task = requests.table, self._task
        _check_output(output, task.prediction_columns[0])
        total = self._check(requests)
        headings = table.headings or {name: name for name in table.columns}
        columns = list(headings)
        added = [self._free_name(name, columns) for name in task.prediction_columns]
        size = self._config.data.eval_batch_size
        size, blank, done = task.eval_batch_size if size == "auto" else size, [None] * len(added), 0
        if total > task.rows_at_once and not task.generates:
            self._engine.full_batch = size
            if size == 1:  # batches of one length gain too little to repay the compiling
                self._engine.compile_for(self._static_lengths())
        with (
            written_aside(output) as aside,
            aside.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            names = _names_in(output, headings)
            write_row = _row_writer(file, output.suffix.lower(), [*names, *added])
            for chunk in _chunks(requests, task.rows_at_once):
                self._engine.on_rows = self._counter(done, done + len(chunk), total)
                asked = [request for _, request in chunk if request]
                answers = iter(task.predict(self._engine, asked, size) if asked else ())
                for cells, request in chunk:
                    write_row([*map(cells.get, columns), *(next(answers) if request else blank)])
                done += len(chunk)
        if task.truncated_rows:
            self._reporter.note(
                f"{task.truncated_rows:,} row(s) are longer than the model takes, and were "
                "truncated."
            )
        return total

    def _check(self, requests: Requests) -> int:
        """Reads every row once, so that a bad one stops the command before its long work."""
        total = blank = 0
        self._reporter.progress("Checking the rows", 0, None)
        for place, cells in requests.table.rows():
            total += 1
            blank += requests.request(cells, place) is None
        for note in requests.table.notes:
            self._reporter.note(note)
        if blank:
            self._reporter.note(f"{blank:,} row(s) have no input, so their prediction is empty.")
        return total

    def _free_name(self, name: str, columns: Sequence[str]) -> str:
        free = name
        while free in map(str.casefold, columns):
            free = f"model_{free}"
        if free != name:
            self._reporter.note(f"The input has a column {name}, so the model's is named {free}.")
        return free

    def _counter(self, start: int, end: int, total: int) -> Callable[[int], None]:
        done = start

        def count(rows: int) -> None:
            nonlocal done
            done = min(done + rows, end)  # a long text has several windows
            self._reporter.progress("Predicting", done, total)

        return count


def _names_in(output: Path, headings: Mapping[str, str]) -> list[str]:
    """A column with no name keeps none, except where JSON needs a key for each of several."""
    needs_keys = output.suffix.lower() not in DIALECTS and list(headings.values()).count("") > 1
    return list(headings if needs_keys else headings.values())


def _check_output(output: Path, column: str) -> None:
    """Earlier predictions may be replaced, and so may a file with no rows."""
    if not output.exists():
        return
    suffix = output.suffix.lower()
    with output.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        first_line = file.readline()
        has_more_lines = bool(file.read(1))
    if suffix in DIALECTS:
        names = next(csv.reader([first_line], DIALECTS[suffix]), [])
        has_rows = has_more_lines
    else:
        names = re.findall(r'"([^"]*)"\s*:', first_line)
        has_rows = bool(names) or has_more_lines
    if has_rows and column not in names and f"model_{column}" not in names:
        raise UserError(
            f"--output would replace {output}, which does not hold predictions. Name another "
            "file, or remove that one."
        )


def _task_of_one_output(checkpoint: Checkpoint) -> str:
    """For a folder that no job describes, where several tasks recognise the model."""
    if heads.is_cross_encoder(checkpoint):
        return "reranking"
    if checkpoint.config.get("class_names"):
        return "text_classification"
    if checkpoint.config.get("problem_type") == "regression":
        return "text_regression"
    raise UserError(
        f"Cannot tell what the output of {checkpoint.name} means. Say model.task=reranking, "
        "text_regression or text_classification."
    )


def _chunks(requests: Requests, most_rows: int) -> Iterator[list[Row]]:
    chunk, characters = list[Row](), 0
    for place, cells in requests.table.rows():
        chunk.append((cells, requests.request(cells, place)))
        characters += sum([len(cell) for cell in cells.values() if isinstance(cell, str)])
        if len(chunk) == most_rows or characters > CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    yield chunk


def _row_writer(file: IO[str], suffix: str, names: list[str]) -> Callable[[list[Any]], object]:
    if suffix in DIALECTS:
        writer = csv.writer(file, DIALECTS[suffix])
        writer.writerow(as_cells(names))
        return lambda row: writer.writerow(as_cells(row, keeps_numbers=True))
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode

    def write(row: list[Any]) -> None:
        # JSON has no NaN, which is how pandas writes an empty cell.
        cells = (None if isinstance(one, float) and math.isnan(one) else one for one in row)
        file.write(encode(dict(zip(names, cells, strict=True))) + "\n")

    return write

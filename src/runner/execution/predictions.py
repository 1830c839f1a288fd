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
import openvino as ov

from runner.config import Config, RuntimeConfig
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.core.files import written_aside
from runner.core.spreadsheet import as_cells
from runner.data.keys import refuse_unused_format_keys
from runner.data.requests import Requests
from runner.plugins import Inputs, Outputs
from runner.runtime.predictor import PredictorOptions, predictor_for
from runner.runtime.saved_model import SavedModel
from runner.runtime.static_shapes import StaticRuntime, static_lengths

CHUNK_CHARACTERS = 8_000_000
DIALECTS = {".csv": "excel", ".tsv": "excel-tab"}
Row = tuple[Mapping[str, Any], Any]  # its cells, and its request unless blank


class StreamingRuntime(StaticRuntime):
    """Reports its progress within a chunk, which a large model may take minutes for."""

    def __init__(
        self, model: ov.Model, settings: RuntimeConfig, on_rows: Callable[[int], None]
    ) -> None:
        super().__init__(model, settings)
        self._on_rows = on_rows
        self._full_batch = 0  # smaller batches are filled up to a power of two

    def expect_many_rows(self, batch_size: int, config: Mapping[str, Any]) -> None:
        self._full_batch = batch_size
        if batch_size == 1:  # batches of one length gain too little to repay the compiling
            self.compile_for(static_lengths(self._model, config, self._settings))

    def infer(self, adapted: Inputs) -> Outputs:
        rows = len(next(iter(adapted.values())))
        # OpenVINO keeps kernels for each shape, so new batch sizes would make its memory grow.
        if (size := min(1 << (rows - 1).bit_length(), self._full_batch)) > rows:
            adapted = {name: one[np.arange(size) % rows] for name, one in adapted.items()}
        outputs = super().infer(adapted)
        self._on_rows(rows)
        return {name: output[:rows] for name, output in outputs.items()}


class PredictionWriter:
    def __init__(
        self, saved: SavedModel, config: Config, role: str | None, reporter: Reporter
    ) -> None:
        self._config, self._reporter = config, reporter
        options = PredictorOptions.of(config, lengths={}, role=role)
        self._predictor = predictor_for(
            saved, options, config.model.task, trust_remote_code=config.model.trust_remote_code
        )
        if config.data.eval_batch_size == "auto":
            self._predictor.suit_batches_to(saved)
        self._graphs: list[StreamingRuntime] = []
        self._engine = self._predictor.open(saved, config.runtime, self._open_graph)
        self._rows_done = self._chunk_end = self._total = 0

    def _open_graph(self, graph: ov.Model, settings: RuntimeConfig) -> StreamingRuntime:
        self._graphs.append(StreamingRuntime(graph, settings, self._count))
        return self._graphs[-1]

    def _count(self, rows: int) -> None:
        self._rows_done = min(self._rows_done + rows, self._chunk_end)  # a row may take many calls
        self._reporter.progress("Predicting", self._rows_done, self._total)

    def read(self, source: Path, *, typed_columns: bool) -> Requests:
        """The columns that the model's job read come first, unless this input lacks them."""

        open_with = partial(self._predictor.read_requests, source)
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
        table, predictor = requests.table, self._predictor
        _check_output(output, predictor.columns[0])
        self._total = self._check(requests)
        headings = table.headings or {name: name for name in table.columns}
        columns = list(headings)
        added = [self._free_name(name, columns) for name in predictor.columns]
        batch_size = self._config.data.eval_batch_size
        if batch_size == "auto":
            batch_size = predictor.batch_size
        if self._total > predictor.rows_at_once:
            for graph in self._graphs:
                graph.expect_many_rows(batch_size, predictor.checkpoint.config)
        with (
            written_aside(output) as aside,
            aside.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            names = _names_in(output, headings)
            write_row = _row_writer(file, output.suffix.lower(), [*names, *added])
            for chunk in _chunks(requests, predictor.rows_at_once):
                self._rows_done = self._chunk_end
                self._chunk_end += len(chunk)
                self._count(0)  # a predictor may run its graphs by itself
                rows = [predictor.read_row(request) for _, request in chunk if request]
                answers = iter(predictor.answer(self._engine, rows, batch_size) if rows else ())
                for cells, request in chunk:
                    answer = next(answers) if request else {}
                    write_row([*map(cells.get, columns), *map(answer.get, predictor.columns)])
        if predictor.truncated_rows:
            self._reporter.note(
                f"{predictor.truncated_rows:,} row(s) are longer than the model takes, and were "
                "truncated."
            )
        return self._total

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

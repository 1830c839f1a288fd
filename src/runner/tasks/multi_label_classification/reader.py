"""Reads rows that have any number of labels: listed in one cell, or a 0/1 column for each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from runner.core.errors import UserError
from runner.data.columns import Columns, choose_columns
from runner.data.keys import NO_COLUMN
from runner.data.labels import NO_LABEL, normalise
from runner.data.lists import written_list
from runner.data.other_tasks import FLAGS, find_lists, flag_columns, split_list
from runner.data.tables import Place, Table
from runner.data.text import Row, RowReader, cell_text


class LabelSetReader(RowReader):
    """A row's label is the tuple of the labels that apply to it, which may be empty."""

    def read(self, table: Table) -> list[Row]:
        self._empty_cells: list[Place] = []
        rows, empty = super().read(table), self._empty_cells
        if len(empty) == len(rows):
            return [replace(row, label=None) for row in rows]
        if empty:
            self.reporter.warn(
                f"{len(empty)} rows have empty label cells, which are read as 'no label applies'. "
                f"The first: {empty[0]}. If they are unlabelled, write -1 in those cells.",
                "empty_label_cells",
            )
        return rows

    def _choose_columns(self, table: Table) -> Columns:
        self._names = head = set(map(normalise, self._head))
        if self.data.label_column is None and len(flags := flag_columns(table)) > 1:
            # A rare label's column may be empty in all the sampled rows.
            flags = [name for name in table.columns if name in flags or not any(table.sample(name))]
            others = replace(table, columns=[name for name in table.columns if name not in flags])
            if head and head <= set(map(normalise, flags)):
                flags = [name for name in flags if normalise(name) in head]
            if not {"label", "labels"} & {name.casefold() for name in others.columns}:
                unlabelled = self.data.model_copy(update={"label_column": NO_COLUMN})
                return replace(choose_columns(others, unlabelled), labels=tuple(flags))
        columns = choose_columns(table, self.data)
        cells = [(row.get(name), place) for place, row in table.rows() for name in columns.labels]
        texts = {str(normalise(cell)) for cell, _ in cells if cell and isinstance(cell, str)}
        self._separator = find_lists(texts - head)[1]
        lists = {tuple(self._split(*cell)) for cell in cells} - {(), (NO_LABEL,)}
        is_binary = {name for names in lists for name in names} <= {"0", "1"}
        self._are_vectors = is_binary and len(set(map(len, lists))) == 1 and len(min(lists)) > 1
        return columns

    def _read_label(self, cells: Sequence[Any], place: Place) -> Any:
        if all(not isinstance(cell, list) and normalise(cell) is None for cell in cells):
            self._empty_cells.append(place)
            return ()
        names = self._flagged(cells, place) if len(cells) > 1 else self._split(cells[0], place)
        if NO_LABEL in names:
            return None
        if len(cells) == 1 and self._are_vectors:  # a 0 or a 1 for each label
            known = self._head if len(self._head) == len(names) else range(len(names))
            names = [str(normalise(known[n])) for n, flag in enumerate(names) if flag == "1"]
        return tuple(sorted(set(names) - self._unlabelled))

    def _flagged(self, cells: Sequence[Any], place: Place) -> list[str]:
        values = [self._normalise(cell_text(cell, place)) or "0" for cell in cells]
        if NO_LABEL in values:
            return [NO_LABEL]
        pairs = list(zip(self.columns[-1].labels, values, strict=True))
        for name, value in (pair for pair in pairs if pair[1] not in FLAGS):
            raise UserError(f"{place} has {value!r} under {name!r}. Write 0 or 1 there.")
        return [str(self._take_label(name)) for name, value in pairs if FLAGS[value]]

    def _split(self, cell: Any, place: Place) -> list[str]:
        if (names := written_list(cell, place)) is None:
            text = cell_text(cell, place)
            names = [text] if normalise(text) in self._names else split_list(text, self._separator)
        return list(filter(None, (self._take_label(cell_text(name, place)) for name in names)))

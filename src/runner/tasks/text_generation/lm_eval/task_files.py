"""The files behind `evaluation.tasks`: lm-eval's YAML, or plain rows that become such a task."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from runner.core.errors import UserError
from runner.data.lists import written_list
from runner.data.tables import SUFFIXES, Place, read_table, suffix_of

YAML_SUFFIXES = (".yaml", ".yml")
MOST_INCLUDES = 8  # in a chain, which may be a circle
# For each kind of row: the spellings of each column, and the rest of lm-eval's task.
CHOICE_COLUMNS = {"query": ("question",), "choices": ("options",), "gold": ("answer", "label")}
CHOICE_TASK = {
    "output_type": "multiple_choice",
    "doc_to_text": "query",
    "doc_to_choice": "choices",
    "doc_to_target": "gold",
    "metric_list": [
        {"metric": name, "aggregation": "mean", "higher_is_better": True}
        for name in ("acc", "acc_norm")
    ],
}
CONTINUATION_COLUMNS = {"context": (), "continuation": ()}
CONTINUATION_TASK = {
    "output_type": "loglikelihood",
    "doc_to_text": "context",
    "doc_to_target": lambda row: " " + row["continuation"],
    "metric_list": [
        {"metric": "acc", "aggregation": "mean", "higher_is_better": True},
        {"metric": "perplexity", "aggregation": "perplexity", "higher_is_better": False},
    ],
}


def is_yaml(file: Path) -> bool:
    return file.suffix.lower() in YAML_SUFFIXES


def task_files(path: Path) -> list[Path]:
    """A folder stands for its YAML files or, if it has none, for its files of rows."""
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if not file.name.startswith((".", "_")))
    tables = [file for file in files if suffix_of(file) in SUFFIXES]
    if not (found := list(filter(is_yaml, files)) or tables):
        raise UserError(f"{path} in evaluation.tasks has no task file. Add a .yaml or a .jsonl.")
    return found


def data_folder(file: Path, cwd: Path) -> Path:
    """Returns where a YAML task's relative paths start: at `cwd`, or beside one of its files."""
    names = list(_data_names(file))
    folders = (cwd, *(one.parent for one, _ in _with_includes(file)))
    return next((one for one in folders if any((one / name).exists() for name in names)), cwd)


def _with_includes(file: Path, depth: int = 0) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields a task's file and those that it includes, each with its settings."""
    # lm-eval itself says what is wrong with a file. BaseLoader passes over its !function tags.
    with suppress(OSError, yaml.YAMLError, AttributeError, TypeError, RecursionError):
        settings = {**yaml.load(file.read_bytes(), yaml.BaseLoader)}
        yield file, settings
        included = settings.get("include") or []
        for name in [included] if isinstance(included, str) else reversed(included):
            if depth < MOST_INCLUDES:
                yield from _with_includes(file.parent / name, depth + 1)


def files_read_by(path: Path, cwd: Path) -> Iterator[Path]:
    """Yields the local data of the YAML tasks at this path."""
    for file in filter(is_yaml, task_files(path)):
        yield from (data_folder(file, cwd) / name for name in _data_names(file))


def _data_names(file: Path) -> Iterator[str]:
    def texts(value: Any) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        else:
            for item in value.values() if isinstance(value, Mapping) else value:
                yield from texts(item)

    for _, settings in _with_includes(file):
        if "dataset_kwargs" in settings:  # the first overrides those that it includes
            with suppress(KeyError, TypeError, RecursionError):
                yield from texts(settings["dataset_kwargs"]["data_files"])
            return


def read_rows(file: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Returns lm-eval's settings for a table of questions or continuations, and its rows."""
    table = read_table(file)
    present = {column.casefold(): column for column in table.columns}
    for wanted, task in ((CHOICE_COLUMNS, CHOICE_TASK), (CONTINUATION_COLUMNS, CONTINUATION_TASK)):
        columns = {
            name: next((present[one] for one in (name, *others) if one in present), "")
            for name, others in wanted.items()
        }
        if all(columns.values()):
            rows = ((at, {n: row.get(c) for n, c in columns.items()}) for at, row in table.rows())
            checked = [(place, _checked(row, place)) for place, row in rows]
            is_choice = task is CHOICE_TASK
            return task, _with_places(checked) if is_choice else [row for _, row in checked]
    raise UserError(
        f"{file} has the columns {', '.join(table.columns)}. A task's rows need query, choices and "
        "gold, or context and continuation. For other rows, name a YAML task file of lm-eval."
    )


def _checked(row: dict[str, Any], place: Place) -> dict[str, Any]:
    for name, cell in row.items():
        if cell is None or not str(cell).strip():
            raise UserError(f"{place} has no {name}. Fill it in, or remove the row.")
    if "context" in row:
        return {name: str(cell).strip() for name, cell in row.items()}
    choices = [str(one).strip() for one in written_list(row["choices"], place) or ()]
    if len(choices) < 2 or not all(choices):
        raise UserError(f'The choices of {place} should be a list of texts, such as ["yes", "no"].')
    return {"query": str(row["query"]).strip(), "choices": choices, "gold": row["gold"]}


def _with_places(rows: list[tuple[Place, dict[str, Any]]]) -> list[dict[str, Any]]:
    """Among choices that are numbers, an answer can be a place or a text. All rows decide."""
    readings = [_readings(row, place) for place, row in rows]
    kinds = [kind for kind in ("place", "text") if all(kind in one for one in readings)]
    if len(kinds) == 2 and not any(isinstance(row["gold"], str) for _, row in rows):
        kinds = ["place"]
    found = []
    for (place, row), reading in zip(rows, readings, strict=True):
        gold, *others = {reading[kind] for kind in kinds or reading}
        if others:
            raise UserError(
                f"The answer of {place} is {row['gold']}, which is the place of one choice and the "
                "text of another. Save the rows as .jsonl, with each answer's place as a number."
            )
        found.append(row | {"gold": gold})
    return found


def _readings(row: dict[str, Any], place: Place) -> dict[str, int]:
    gold, choices = str(row["gold"]).strip(), row["choices"]
    found = {"text": choices.index(gold)} if gold in choices else {}
    with suppress(ValueError):
        found["place"] = list(map(float, range(len(choices)))).index(float(gold))
    if not found:
        raise UserError(
            f"The answer of {place} is {gold!r:.40}. It should be the place of the right choice, "
            f"from 0 to {len(choices) - 1}, or that choice's text."
        )
    return found

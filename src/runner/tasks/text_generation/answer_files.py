"""The prompts that similarity asks, and the CSV of the answers."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from runner.config import SimilarityConfig
from runner.core.errors import UserError
from runner.core.spreadsheet import as_written, write_csv
from runner.data.samples import SAMPLES
from runner.data.tables import Layout, Table, read_table

OWN_PROMPTS = SAMPLES / "prompts.txt"
PROMPT_COLUMNS = ("prompt", "prompts", "question", "questions", "text")
ANSWER_COLUMNS = ("baseline_answer", "answer", "answers")


@dataclass(frozen=True)
class Comparison:
    prompt: str
    baseline_answer: str
    answer: str
    similarity: float
    new_tokens: int
    chat_template: bool


def read_prompts(settings: SimilarityConfig) -> tuple[list[str], list[str] | None]:
    """Returns the prompts and, if the user supplies them, the baseline's answers."""
    file = settings.baseline_answers or settings.prompts or OWN_PROMPTS
    table = read_table(file, Layout(names=ANSWER_COLUMNS), prose=not settings.baseline_answers)
    if table.prose:
        lines = (line.strip() for line in table.prose.split("\n"))
        return list(filter(None, lines))[: settings.max_prompts], None
    prompts = _column(table, PROMPT_COLUMNS)
    for (place, cells), prompt in zip(table.rows(), prompts, strict=True):
        if not prompt:
            raise UserError(f"{place} has no prompt. Fill it in, or remove the row.")
        for key in ("new_tokens", "chat_template") if settings.baseline_answers else ():
            ours = str(getattr(settings, key)).lower()
            if (theirs := str(cells.get(key, ours)).lower().removesuffix(".0")) != ours:
                raise UserError(
                    f"{place} was made with {key}={theirs[:20]}, and similarity.{key} is {ours}. "
                    "Such answers do not compare, so make the two equal."
                )
    answers = _column(table, ANSWER_COLUMNS) if settings.baseline_answers else None
    # Our own file has the most changed answers first, so its first rows are no fair sample.
    if answers and "similarity" in table.columns:
        prompts, answers = map(list, zip(*sorted(zip(prompts, answers, strict=True)), strict=True))
    return prompts[: settings.max_prompts], answers and answers[: settings.max_prompts]


def write_answers(comparisons: Sequence[Comparison], file: Path) -> None:
    """Writes the answers, the most changed first."""
    rows = map(astuple, sorted(comparisons, key=lambda row: row.similarity))
    write_csv(file, [[field.name for field in fields(Comparison)], *rows])


def _column(table: Table, names: Sequence[str]) -> list[str]:
    by_name = {name.casefold(): name for name in table.columns}
    column = next((by_name[name] for name in names if name in by_name), None)
    if column is None:
        raise UserError(f"{table.source} needs a column named one of: {', '.join(names)}.")
    texts = []
    for place, cells in table.rows():
        if (cell := cells.get(column)) is None or isinstance(cell, list | dict):
            raise UserError(f"{place} has no text under {column!r}. Add it, or remove the row.")
        texts.append(as_written(str(cell).strip()))
    return texts

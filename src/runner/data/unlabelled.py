"""The user's own texts without labels, on which a student learns from its teacher."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from runner.config import Config, DataConfig
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.requests import Requests, text_requests
from runner.data.sampling import sample
from runner.data.text import Texts, identity


def read_unlabelled(
    config: Config, texts_per_row: int, known: Collection[int], reporter: Reporter
) -> list[Texts]:
    """Returns the rows of `data.unlabelled`, without repeats or the `known` identities."""
    if not config.data.unlabelled:
        return []
    requests = _open(config.data.unlabelled, config.data, texts_per_row)
    found = (requests.request(cells, place) for place, cells in requests.table.rows())
    rows = [tuple(texts) for texts in found if texts]
    new: dict[int, Texts] = {}
    for texts in rows:
        if (key := identity(texts)) not in known:
            new.setdefault(key, texts)
    chosen = sample(list(new.values()), config.data.max_train, config.seed)
    for note in requests.table.notes:
        reporter.note(note)
    left_out = f" {len(rows) - len(new)} repeat another row or one of the data's, and are left out."
    reporter.note(
        f"Read {requests.table.source}: {len(chosen)} unlabelled rows for distillation."
        + left_out * (len(new) < len(rows))
    )
    return chosen


def _open(path: Path, data: DataConfig, texts_per_row: int) -> Requests:
    """The labelled data's columns come first, unless this file lacks them."""
    if data.text_column or data.text_pair_column:
        with suppress(UserError):
            return text_requests(path, data, texts_per_row)
    unnamed = data.model_copy(update={"text_column": None, "text_pair_column": None})
    return text_requests(path, unnamed, texts_per_row)

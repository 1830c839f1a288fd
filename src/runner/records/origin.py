"""`runner.json`, which tells a saved model's readers about the job that made it."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import yaml

from runner.config import TASK_PREFIX
from runner.core import digests
from runner.core.errors import UserError
from runner.records.result import CONFIG_FILE, MODEL_FOLDER, Record, Result

# How the model takes any data, and how its job chose the evaluation rows from its own.
READING_KEYS = (
    *("data.text_column", "data.text_pair_column", "data.label_column", "data.label_map"),
    *("data.max_length", "data.window", "data.candidates", "data.eval_batch_size"),
    *("runtime.precision", "similarity.new_tokens", "similarity.chat_template"),
)
SPLITTING_KEYS = (
    *("data.eval_split", "data.eval_fraction", "data.max_train"),
    *("data.max_corpus", "data.encoding", "data.delimiter", "data.quoting", "data.header_line"),
    *("data.sheet", "data.corpus", "data.queries", "data.qrels", "evaluation.metric", "seed"),
)
LISTED_FILES = 10_000  # by whose names and sizes a folder of data is recognised


class Origin(Record):
    """What `runner.evaluate` and `runner.predict` need to know of the job that made a model."""

    file_name = "runner.json"

    format: Literal[1] = 1
    task: str
    is_compressed: bool
    texts_per_row: int | None = None
    data_digest: str | None = None
    settings: dict[str, Any] = {}  # by dotted key
    used_training_rows: bool | None = None  # to train or to calibrate on
    usual_role: str | None = None  # of the texts that an embedder's job scored, if they had one
    # Only in files from 6c4078a, whose config.json has a new head's classes in lower case.
    label_spellings: dict[str, str] = {}

    @property
    def is_fitted(self) -> bool:
        return self.is_compressed if self.used_training_rows is None else self.used_training_rows

    @classmethod
    def of_job(cls, values: Mapping[str, Any], folder: Path, **known: Any) -> "Origin":
        """`values` are the job's config, which may be one from an earlier release."""
        settings = {}
        for key in (*READING_KEYS, *SPLITTING_KEYS):
            with suppress(KeyError):
                settings[key] = _look_up(values, key)
        if str(settings.get("evaluation.metric")).startswith(TASK_PREFIX):
            del settings["evaluation.metric"]  # the tasks are named anew for each evaluation
        return cls(
            is_compressed=set(values["algorithm"]) != {"none"},
            data_digest=data_digest(values["data"]),
            settings=settings,
            folder=folder,
            **known,
        )

    @classmethod
    def find(cls, folder: Path) -> "Origin | None":
        """Falls back on the job's own files, for a model that an earlier release saved."""
        if (folder / cls.file_name).exists():
            return cls.load(folder)
        if folder.name == MODEL_FOLDER:
            with suppress(UserError, OSError, KeyError, TypeError, yaml.YAMLError):
                values = yaml.safe_load((folder.parent / CONFIG_FILE).read_bytes())
                facts = Result.load(folder.parent).facts
                if facts.task:
                    texts = facts.texts_per_row
                    return cls.of_job(values, folder, task=facts.task, texts_per_row=texts)
        return None

    def chosen(self, keys: Collection[str], defaults: Mapping[str, Any]) -> dict[str, Any]:
        """Returns those of these settings that its job changed from the defaults."""
        own = {key: value for key, value in self.settings.items() if key in keys}
        return {key: value for key, value in own.items() if value != _look_up(defaults, key)}


def _look_up(values: Mapping[str, Any], key: str) -> Any:
    return reduce(lambda section, part: section[part], key.split("."), values)


def data_digest(data: Mapping[str, Any]) -> str | None:
    """Recognises data wherever it is moved to. Returns None for a path that is gone."""
    if not data["path"]:
        return digests.of_values(data["id"], data["subset"])
    if (path := Path(data["path"])).is_file():
        return digests.of_content(path)
    return digests.of_values(list(islice(_sizes(path), LISTED_FILES))) if path.is_dir() else None


def _sizes(folder: Path) -> Iterator[tuple[str, int]]:
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in (Path(root, name) for name in sorted(names) if not name.startswith(".")):
            with suppress(OSError):  # a broken link
                yield file.relative_to(folder).as_posix(), file.stat().st_size

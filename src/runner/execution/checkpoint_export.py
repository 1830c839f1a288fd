"""Exports the checkpoint that `runner.evaluate` is given as its baseline."""

import logging
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.core.errors import MissingHeadError, UserError
from runner.core.events import Reporter
from runner.core.memory import free_unused_models
from runner.planning.compose import compose_values
from runner.planning.plan import CHECKPOINT_FILES, resolve
from runner.planning.saved_config import with_settings
from runner.records.result import MODEL_FOLDER
from runner.report.console import JobConsole
from runner.runtime.saved_model import SavedModel

HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def is_a_checkpoint(given: Path) -> bool:
    """Whether this names a torch checkpoint's folder or a model on the hub, and no IR."""
    path = given.expanduser()
    if os.path.isdir(path):  # noqa: PTH112 (Path raises on a long name)
        has_ir = SavedModel(path).graphs or SavedModel(path / MODEL_FOLDER).graphs
        return not has_ir and any((path / name).is_file() for name in CHECKPOINT_FILES)
    # If it starts in a folder that is here, it is a path that was mistyped.
    return bool(HUB_ID.fullmatch(str(given))) and not os.path.lexists(given.parts[0])


def export_checkpoint(values: Mapping[str, Any], overrides: Sequence[str], folder: Path) -> Path:
    """Returns the IR's folder. The checkpoint is `model.id`, and is exported as it is."""
    from runner.execution import pipeline

    usual = compose_values([])
    values = {**values, "gate": usual["gate"], "evaluation": usual["evaluation"]}
    values = with_settings(values, {"finetune.enabled": False, "benchmark.enabled": False})
    config = resolve(values, overrides, Path.cwd())
    folder.mkdir()
    try:
        with JobConsole() as console, _libraries_silenced():
            pipeline.run(config, folder, Reporter(console.show), last_stage="export")
    except MissingHeadError as error:
        raise UserError(
            f"{config.model.id} has no head for the data's labels. If its job fine-tuned it, name "
            "JOB_FOLDER/baseline. If the labels have other names, map them with data.label_map."
        ) from error
    free_unused_models()
    return folder / MODEL_FOLDER


@contextmanager
def _libraries_silenced() -> Iterator[None]:
    """A job's own process sends their warnings to its log, and this export has no such process."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)

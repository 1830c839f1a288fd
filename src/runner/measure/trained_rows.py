"""Lists the rows that a model was fitted to, so that `runner.evaluate` can leave them out.

The list stays in the job's folder. In the model's, it would let others test for a private row.
"""

from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

import numpy as np

from runner.core.errors import UserError
from runner.records.facts import Facts
from runner.records.origin import Origin, data_digest
from runner.records.result import MODEL_FOLDER, TRAINED_ROWS_FILE

if TYPE_CHECKING:
    from runner.job import Job

FORMAT = 1


def fits_to_rows(job: "Job") -> bool:
    algorithms = job.plan.algorithms.values()
    return job.trains or any(one.needs_calibration or one.assembles for one in algorithms)


def save_trained_rows(job: "Job") -> None:
    if fits_to_rows(job) and (keys := job.task.row_keys()) is not None:
        rows = np.fromiter(sorted(keys), np.uint64)
        np.savez(job.folder / TRAINED_ROWS_FILE, format=FORMAT, rows=rows)


def leave_out_trained_rows(job: "Job") -> None:
    """Every model of an evaluation is scored on the same rows, so all their lists count."""
    settings, keys = job.config.evaluation, set[int]()
    digest = data_digest(job.config.data.model_dump(mode="json"))
    for model in dict.fromkeys([*settings.compared, settings.reference, job.config.model.id]):
        folder = Path(str(model))
        if folder.name == MODEL_FOLDER and (file := folder.parent / TRAINED_ROWS_FILE).exists():
            keys |= _load(file)
        elif (origin := Origin.find(folder)) and origin.data_digest != digest and origin.is_fitted:
            job.reporter.facts(Facts(unknown_training_rows=True))
    before, units = len(job.task.unit_labels()), job.task.unit_name
    if keys and not job.task.leave_out(keys):
        job.reporter.warn(
            f"All these {units} are training {units} of a model here, so the scores are higher "
            "than on new data. Give other data.",
            "trained_rows_in_data",
        )
    elif count := before - len(job.task.unit_labels()):
        job.reporter.warn(
            f"{count} of these {before} {units} are training {units} of a model here, and are "
            "left out.",
            "trained_rows_in_data",
        )


def _load(file: Path) -> set[int]:
    try:
        with np.load(file) as stored:
            if stored["format"] == FORMAT:
                return set(stored["rows"].tolist())
    except (OSError, ValueError, KeyError, EOFError, BadZipFile):
        pass
    raise UserError(f"{file} is damaged, or from a later release. Remove it to do without.")

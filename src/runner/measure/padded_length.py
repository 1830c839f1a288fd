"""The length that `export.min_length` stands for."""

from typing import TYPE_CHECKING

import numpy as np

from runner.core.errors import UserError
from runner.data.sampling import sample
from runner.runtime.padding import PADDABLE_TYPES, longest_padding
from runner.runtime.static_shapes import STEP

if TYPE_CHECKING:
    from runner.job import Job

PADDED_SHARE, MEASURED_ROWS = 0.9, 2000  # of the training rows, for export.min_length=auto


def padded_length(job: "Job") -> int | None:
    """Returns the length to which the IR pads a single row, if it is to pad."""
    if not (asked := job.config.export.min_length):
        return None
    longest = longest_padding(job.checkpoint.config)
    if asked != "auto":
        if asked > longest:
            limit = f"up to {longest} tokens" if longest else f"only in {', '.join(PADDABLE_TYPES)}"
            raise UserError(
                f"export.min_length={asked} does not suit this {job.checkpoint.model_type} model: "
                f"rows are padded {limit}. Say export.min_length=auto."
            )
        return asked
    if not longest or not (rows := sample(job.model.train_examples, MEASURED_ROWS, 0)):
        return None
    usual = STEP * max(round(np.quantile([row.length for row in rows], PADDED_SHARE) / STEP), 1)
    return int(usual) if usual <= longest else None

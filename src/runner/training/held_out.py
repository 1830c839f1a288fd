"""The training rows that a job keeps from its training, to stop it or to choose a threshold on."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ValidationError

from runner.core import digests
from runner.core.errors import UserError
from runner.data.sampling import hold_out, sample
from runner.plugins import Example, SetAside

if TYPE_CHECKING:
    from runner.job import Job

FEWEST_HELD_OUT, MOST_HELD_OUT = 20, 1500
TUNING_SHARE = 0.2  # of the training rows, at most
HELD_OUT_FILE = "held_out.json"  # beside a fine-tuned baseline's weights


class HeldOut(BaseModel):
    """The training rows that a baseline has never seen. One digest gives no row away."""

    format: Literal[1] = 1
    places: list[int]
    digest: str

    @classmethod
    def of(cls, examples: Sequence[Example], places: Sequence[int]) -> "HeldOut":
        features = [examples[place].features for place in places if place < len(examples)]
        return cls(places=list(places), digest=digests.of_values(features))

    def save(self, folder: Path) -> None:
        (folder / HELD_OUT_FILE).write_text(self.model_dump_json())


def held_out_of_fine_tune(examples: Sequence[Example], fraction: float, seed: int) -> list[int]:
    """Returns the places of the labelled rows that watch a fine-tune, or none if they are few."""
    labelled = {place: row for place, row in enumerate(examples) if row.is_labelled}
    fraction = min(fraction, MOST_HELD_OUT / max(len(labelled), 1))
    if fraction * len(labelled) < FEWEST_HELD_OUT:
        return []
    # By content, so that a repeated row is not on both sides.
    labels = {str(row.features): stratum(row) for row in labelled.values()}
    sizes = Counter(labels.values())
    plentiful = {key: label for key, label in labels.items() if sizes[label] * fraction >= 0.5}
    if len(chosen := hold_out(plentiful, fraction, seed)) < FEWEST_HELD_OUT:
        return []
    return [place for place, row in labelled.items() if str(row.features) in chosen]


def stratum(row: Example) -> int | None:
    """Only classes are stratified: scores and sets of labels repeat too seldom."""
    return row.label if isinstance(row.label, int) else None


def digest_of_tokens(examples: Sequence[Example]) -> str:
    """Is equal for the same rows in any two models with the same tokens."""
    return digests.of_values([list(row.features.get("input_ids", ())) for row in examples])


def most_tuning_rows(job: "Job") -> int:
    settings = job.config.tuning
    if not (settings.enabled and job.task.scoring.tunes_on_training_rows):
        return 0
    return job.task.scoring.tuning_rows if settings.rows == "auto" else settings.rows


def set_aside(job: "Job") -> SetAside:
    """Returns the rows on which no algorithm of the job may train or calibrate."""
    if not ((job.plan.assembling or most_tuning_rows(job)) and "baseline" in job.outputs):
        return SetAside([], are_new_to_the_baseline=False)
    examples = job.baseline.train_examples
    unseen = _unseen_by_the_baseline(job)
    candidates = [examples[place] for place in unseen]
    if not candidates:
        labelled = [row for row in examples if row.is_labelled and job.task.is_labelled]
        candidates = labelled or list(examples)
    # By content, so that a repeated row is not on both sides.
    keys = list(dict.fromkeys(str(row.features) for row in candidates))
    if most := most_tuning_rows(job):  # the same rows for every job of a search
        count = min(most, round(TUNING_SHARE * len(examples)))
    else:
        count = max(one.rows_to_set_aside(len(examples)) for one in job.plan.assembling.values())
    if not unseen:
        count = min(count, len(keys) // 2)
    chosen = set(sample(keys, max(count, 1), job.config.seed))
    places = [place for place, row in enumerate(examples) if str(row.features) in chosen]
    return SetAside(places, are_new_to_the_baseline=bool(unseen))


def _unseen_by_the_baseline(job: "Job") -> list[int]:
    folder = job.outputs["baseline"] if job.fine_tunes else job.baseline_checkpoint.folder
    if not (file := folder / HELD_OUT_FILE).exists():
        return []
    try:
        stored = HeldOut.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise UserError(
            f"{file} is damaged, or from a later release. Remove it to do without."
        ) from error
    are_the_same_rows = stored == HeldOut.of(job.baseline.train_examples, stored.places)
    return stored.places if are_the_same_rows else []

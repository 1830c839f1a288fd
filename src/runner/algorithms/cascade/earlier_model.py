"""Checks that the job which `first_stage` names can go before this job's model."""

from pathlib import Path
from typing import cast

import yaml

from runner.checkpoints.students import takes_segments
from runner.core.errors import UserError
from runner.lookup.rows import IDS
from runner.plugins import Assembly, Preview, TaskModel
from runner.records.result import CONFIG_FILE, SCORED, Result
from runner.runtime.saved_model import SavedModel
from runner.runtime.text_predictor import TextPredictor
from runner.training.earlier_job import require_the_same_rows
from runner.training.held_out import digest_of_tokens


def open_earlier_job(given: str, preview: Preview) -> Result:
    setting, folder = f"algorithm.first_stage={given}", Path(given)
    earlier = Result.load(folder) if (folder / CONFIG_FILE).is_file() else None
    if not (earlier and earlier.status in SCORED):
        raise UserError(f"{setting} is not the folder of a job that ran to its end. Name one.")
    if not (earlier.facts.tuning and preview.config.tuning.enabled):
        raise UserError(
            f"{setting} must not have trained on the rows that choose the threshold. Say "
            "tuning.enabled=true for both jobs, which sets the same rows aside."
        )
    if earlier.facts.cascade and earlier.facts.cascade.chosen:
        raise UserError(f"{setting} is a cascade itself. Name a job with one stage.")
    config = yaml.safe_load((folder / CONFIG_FILE).read_bytes())
    require_the_same_rows(setting, config, preview.config)
    trusts = preview.config.model.trust_remote_code
    first = preview.task.open_model(SavedModel.find(folder).as_checkpoint(trusts))
    if first.needs_new_head:
        raise UserError(f"{setting} has other classes. Make it from this job's model and data.")
    if not _takes_the_same_tokens(first, preview.task_model):
        raise UserError(
            f"{setting} splits text into other tokens than this job's model does, and the two "
            "stages share one input. Make it from a student with the same tokenizer."
        )
    return earlier


def check_rows_set_aside(earlier: Result, assembly: Assembly) -> None:
    """The settings are the same, but the data's files or the baseline may have changed since."""
    rows = assembly.task_model.tuning_examples(assembly.set_aside.rows)
    if not earlier.facts.tuning or earlier.facts.tuning.tokens_digest != digest_of_tokens(rows):
        raise UserError(
            f"algorithm.first_stage={earlier.folder} set other rows aside, so it may have trained "
            "on those that choose the threshold. Make it again from this job's model and data."
        )


def _takes_the_same_tokens(first: TaskModel, second: TaskModel) -> bool:
    ours, theirs = (cast(TextPredictor, model.predictor) for model in (first, second))
    if ours.tokenizer.get_vocab() != theirs.tokenizer.get_vocab():
        return False
    if ours.max_length < theirs.max_length:
        return False
    if second.texts_per_row == 2 and takes_segments(first.checkpoint) > takes_segments(
        second.checkpoint
    ):
        return False
    return all(
        one.features[IDS] == other.features[IDS]
        for one, other in zip(first.train_examples, second.train_examples, strict=True)
    )

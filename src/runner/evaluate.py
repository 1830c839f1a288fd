"""Scores and times saved models side by side. The first is the baseline for the others,
and may be your original checkpoint's folder or hub id.

python -m runner.evaluate my/checkpoint JOB_FOLDER/model data.path=new.csv
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from runner.core.command import as_a_command
from runner.core.errors import UserError
from runner.core.files import remove, scratch_folder
from runner.core.locks import posix_locks
from runner.core.redact import redact, remember_secrets
from runner.core.terminal import printable
from runner.execution.checkpoint_export import export_checkpoint, is_a_checkpoint
from runner.execution.processes import stop_fork_server
from runner.execution.supervisor import InSweep, Request, supervise
from runner.planning.compose import compose_values
from runner.planning.plan import make_plan, resolve
from runner.planning.saved_config import compose_for_saved, key_of, split_arguments, with_settings
from runner.records.origin import READING_KEYS, SPLITTING_KEYS, Origin, data_digest
from runner.records.result import BASELINE_FOLDER, SCORED
from runner.records.sweep import Sweep, SweepJob
from runner.runtime.saved_model import SavedModel
from runner.sweep.session import report_sweep
from runner.sweep.timing import time_together
from runner.tracking.store import Store
from runner.tracking.sweep_run import start_parent

KEYS = (
    *("data", "data.", "runtime.", "benchmark.", "gate.", "similarity.", "evaluation.metric"),
    "evaluation.threshold",
    *("evaluation.tasks", "evaluation.max_task_rows", "evaluation.num_fewshot"),
    *("model.task", "model.trust_remote_code", "tracking.uri", "tracking.experiment"),
    *("zero_shot.baseline_minutes", "cache.", "output_dir", "seed"),
)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m runner.evaluate",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "arguments",
        nargs="+",
        metavar="MODEL_FOLDER | KEY=VALUE",
        help=f"folders of OpenVINO IR, and any of these settings: {' '.join(KEYS)}",
    )
    given, overrides = split_arguments(parser.parse_args(arguments).arguments)
    with as_a_command("Check that output_dir is a folder that you can write to."):
        posix_locks()
        if not given:
            raise UserError("Name at least one model's folder, such as JOB_FOLDER/model.")
        checkpoint = str(given.pop(0)) if given[1:] and is_a_checkpoint(given[0]) else None
        if not _evaluate([SavedModel.find(path).folder for path in given], overrides, checkpoint):
            sys.exit(1)


def _evaluate(models: Sequence[Path], overrides: list[str], checkpoint: str | None) -> bool:
    """Returns whether every model was scored and passed the gate. `checkpoint` goes first."""
    for model in models:
        if models.count(model) > 1:
            raise UserError(
                f"{model} is named twice, and a model is not compared with itself. Name it once "
                "to score it, or name its baseline's folder first."
            )
    cwd = Path.cwd()
    values = compose_for_saved(overrides, KEYS)
    remember_secrets(values)
    values = _comparing(values, models)
    data = resolve(values, overrides, cwd).data.model_dump(mode="json")
    values = with_settings(values, _inherited_settings(models, data, overrides))
    config = make_plan(resolve(values, overrides, cwd)).config
    if not (checkpoint or models[1:]) and (config.gate.drop_limits or config.gate.floors):
        raise UserError(
            "This gate limits a change from the first model, and no second one is given. Name the "
            "baseline's folder first, or check one model's figures with gate.reference."
        )

    folder = config.output_dir / "evaluations" / f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
    folder.mkdir(parents=True)
    named = [*filter(None, [checkpoint]), *map(str, models)]
    command, store = redact([*named, *overrides]), Store.named_by(values, cwd)
    if checkpoint:
        models = [_exported(checkpoint, models, values, overrides, folder), *models]
        values = _comparing(values, models)
    sweep = Sweep(overrides=command, is_evaluation=True, folder=folder)
    sweep.mlflow_run_id = start_parent(store, sweep, values)
    try:
        # The baseline's outputs are computed once for all the models, and then not kept.
        with scratch_folder(folder) as cache:
            values = with_settings(values, {"cache.dir": str(cache), "cache.enabled": True})
            for number, model in enumerate(models):
                job_values = with_settings(values, {"model.id": str(model)})
                if not _run_job(sweep, number, job_values, is_alone=len(models) == 1):
                    break
    finally:
        stop_fork_server()
    statuses = {result.status for result in sweep.results()}
    sweep.status = "finished" if statuses == {"finished"} else "failed"
    sweep.status = "interrupted" if "interrupted" in statuses else sweep.status
    if sweep.status != "interrupted":
        time_together(sweep)
    report_sweep(sweep, store, shows_table=not statuses.isdisjoint(SCORED))
    if sweep.status == "interrupted":
        raise KeyboardInterrupt
    return sweep.status == "finished"


def _comparing(values: Mapping[str, Any], models: Sequence[Path]) -> dict[str, Any]:
    names = list(map(str, models))
    first = {"model.id": names[0], "evaluation.reference": names[0]}
    return with_settings(values, first | {"evaluation.compared": names})


def _exported(
    checkpoint: str,
    models: Sequence[Path],
    values: Mapping[str, Any],
    overrides: list[str],
    folder: Path,
) -> Path:
    """Exports the checkpoint for the other models' task. If that fails, `folder` is removed."""
    tasks = (origin.task for origin in map(Origin.find, models) if origin)
    task = values["model"]["task"] or next(tasks, None)
    print(printable(f"\nExporting the baseline, {checkpoint}."), flush=True)
    try:
        values = with_settings(values, {"model.id": checkpoint, "model.task": task})
        return export_checkpoint(values, overrides, folder / BASELINE_FOLDER)
    except BaseException:
        remove(folder)
        raise


def _run_job(sweep: Sweep, number: int, values: Mapping[str, Any], is_alone: bool) -> bool:
    """Returns whether the other models are still worth a job."""
    folder, own = sweep.folder / str(number), [f"model={values['model']['id']}"]
    folder.mkdir()
    print(printable(f"\nJob {number}: {values['model']['id']}"), flush=True)
    job = SweepJob(number=number, overrides=own, fingerprint=None, folder=folder)
    job.save()
    sweep.jobs.append(folder.name)
    sweep.save()
    request = Request(values, own, folder, Path.cwd(), is_one_of_many=True, is_alone=is_alone)
    result = supervise(request, InSweep(sweep, job))
    return result.status in SCORED or (number > 0 and result.status != "interrupted")


def _inherited_settings(
    models: Sequence[Path], data: Mapping[str, Any], overrides: Sequence[str]
) -> dict[str, Any]:
    """Reads data as the model's job did, and splits it so too if it is that job's own."""
    digest, origins = data_digest(data), list(filter(None, map(Origin.find, models)))
    own = next((origin for origin in origins if origin.data_digest == digest), None)
    settings: dict[str, Any] = {} if own else {"data.eval_fraction": 1}
    if own:
        print(printable(f"{own.folder} was made from this data, so its job's rows are scored."))
    if origin := own or next(iter(origins), None):
        keys = {*READING_KEYS, *(SPLITTING_KEYS if own else ())}
        chosen = origin.chosen(keys - set(map(key_of, overrides)), compose_values([]))
        if data["id"]:  # a hub set's preset names its own columns
            chosen = {key: one for key, one in chosen.items() if not key.endswith("_column")}
        if chosen:
            listed = ", ".join(f"{key}={value}" for key, value in chosen.items())
            print(printable(f"These settings are those of its job, unless you set them: {listed}"))
        settings |= chosen
    return {key: value for key, value in settings.items() if key not in map(key_of, overrides)}


if __name__ == "__main__":
    main()

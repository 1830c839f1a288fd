"""Opens two saved models and the data, so that the usual stages can score and time them."""

from pathlib import Path

from runner.checkpoints.finding import open_saved_model
from runner.checkpoints.saved import Origin
from runner.core.errors import UserError
from runner.job import Job
from runner.measure import graph
from runner.measure.trained_rows import leave_out_trained_rows
from runner.plugins import Checkpoint, Stage, registry
from runner.records.result import Metrics
from runner.runtime.openvino import read_saved_ir
from runner.runtime.ports import POOLED
from runner.stages.data import open_task, recognising_tasks, record_data


class SavedModels(Stage):
    def run(self, job: Job, output: Path) -> Metrics:
        config, folder = job.config, Path(job.config.model.id)
        reference = open_saved_model(config.model, config.evaluation.reference or folder)
        is_reference = reference.folder == folder
        model = reference if is_reference else open_saved_model(config.model, folder)
        job.reporter.environment(saved_model=str(folder), reference_model=reference.name)
        ir, reference_ir = (Path(str(one.ir_folder)) for one in (model, reference))
        stated = {one.name: stated_task(one) for one in (reference, model)}
        if len({*stated.values()} - {None}) > 1 and not config.model.task:
            tasks = " and ".join(f"{name} for {task}" for name, task in stated.items())
            raise UserError(f"These models do not compare: {tasks}. Evaluate them apart.")
        job.float_models = {
            Path(str(one.ir_folder)) for one in (reference, model) if _is_float(one)
        }

        job.reporter.progress("Reading the data", 0, None)
        job.checkpoint = job.baseline_checkpoint = reference
        open_task(job, next(filter(None, stated.values()), None))
        if not registry.load("task", job.task_name).takes_checkpoint(model):
            raise UserError(f"{model.name} is not a model for {job.task_name}. Evaluate it apart.")
        leave_out_trained_rows(job)
        if not is_reference:
            job.checkpoint, job.task = model, job.task.for_checkpoint(model)
        if job.task.needs_new_head or job.baseline_task.needs_new_head:
            name = reference.name if job.baseline_task.needs_new_head else model.name
            raise UserError(
                f"The outputs of {name} do not fit this data's labels for {job.task_name}. Give "
                "models that were trained on these labels, or set model.task."
            )
        record_data(job)
        job.outputs["baseline_export"], job.keys["baseline_export"] = reference_ir, reference.digest
        for name in reversed(job.plan.stages):
            job.stage(name).preflight(job)
        return graph.describe(ir, reference_ir)


def stated_task(checkpoint: Checkpoint) -> str | None:
    """Returns a saved model's task if its files leave no doubt. Otherwise the data decides."""
    ir = read_saved_ir(Path(str(checkpoint.ir_folder)))
    if origin := Origin.find(checkpoint.folder):
        return origin.task
    if {POOLED, "last_hidden_state"} & {name for one in ir.outputs for name in one.get_names()}:
        return "text_embedding"
    possible = recognising_tasks(checkpoint)
    return possible[0] if len(possible) == 1 else None


def _is_float(checkpoint: Checkpoint) -> bool:
    if origin := Origin.find(checkpoint.folder):
        return not origin.is_compressed
    return not graph.count_low_bit_values(Path(str(checkpoint.ir_folder)))

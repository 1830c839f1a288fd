"""Opens two saved models and the data, so that the usual stages can score and time them."""

from pathlib import Path

from runner.core.errors import UserError
from runner.job import Job
from runner.measure import graph
from runner.measure.trained_rows import leave_out_trained_rows
from runner.plugins import Stage
from runner.records.facts import Facts
from runner.records.result import Metrics
from runner.runtime.early_exit import expected_share
from runner.runtime.saved_model import MAIN_GRAPH, SavedModel
from runner.runtime.saved_task import stated_task
from runner.tasks.opening import open_baseline, open_task, record_data


class SavedModels(Stage):
    def run(self, job: Job, output: Path) -> Metrics:
        config, folder = job.config, Path(job.config.model.id)
        saved = SavedModel.find(folder)
        saved_reference = SavedModel.find(config.evaluation.reference or folder)
        is_reference = saved_reference.folder == saved.folder
        reference = saved_reference.as_checkpoint(config.model.trust_remote_code)
        model = reference if is_reference else saved.as_checkpoint(config.model.trust_remote_code)
        job.reporter.facts(Facts(saved_model=model.name, reference_model=reference.name))
        both = ((saved_reference, reference), (saved, model))
        stated = {checkpoint.name: stated_task(files, checkpoint) for files, checkpoint in both}
        if len({*stated.values()} - {None}) > 1 and not config.model.task:
            tasks = " and ".join(f"{name} for {task}" for name, task in stated.items())
            raise UserError(f"These models do not compare: {tasks}. Evaluate them apart.")
        job.float_models = {Path(str(one.ir_folder)) for files, one in both if _is_float(files)}

        if MAIN_GRAPH in saved.graphs and (share := expected_share(saved.read())) is not None:
            job.reporter.facts(Facts(expected_early_share=share))

        job.reporter.progress("Reading the data", 0, None)
        job.checkpoint = job.baseline_checkpoint = reference
        open_task(job, next(filter(None, stated.values()), None))
        if not job.task.takes_checkpoint(model):
            raise UserError(f"{model.name} is not a model for {job.task_name}. Evaluate it apart.")
        leave_out_trained_rows(job)
        open_baseline(job)
        if not is_reference:
            job.checkpoint, job.model = model, job.task.open_model(model)
        if job.model.needs_new_head or job.baseline.needs_new_head:
            name = reference.name if job.baseline.needs_new_head else model.name
            raise UserError(
                f"The outputs of {name} do not fit this data's labels for {job.task_name}. Give "
                "models that were trained on these labels, or set model.task."
            )
        record_data(job)
        job.outputs["baseline_export"] = Path(str(reference.ir_folder))
        job.keys["baseline_export"] = reference.digest
        for name in reversed(job.plan.stages):
            job.stage(name).preflight(job)
        return graph.describe(saved, saved_reference)


def _is_float(saved: SavedModel) -> bool:
    if saved.origin:
        return not saved.origin.is_compressed
    return not graph.count_low_bit_values(saved)

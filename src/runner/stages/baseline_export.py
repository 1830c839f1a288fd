"""Exports the baseline to f32 IR, whatever the backend."""

from runner.backends.preflight import check_model, check_source
from runner.job import Job
from runner.plugins import Backend, TaskModel
from runner.stages.convert import Convert


class BaselineExport(Convert):
    inputs = ("baseline",)

    def preflight(self, job: Job) -> None:
        check_source(job)
        # A job that does not train loads and exports its model first anyway.
        if job.trains or job.config.dry_run:
            if job.model is not job.baseline:
                check_model(job, job.baseline, {"openvino"})
            check_model(job, job.model, {"openvino", job.config.backend.name})

    def model(self, job: Job) -> TaskModel:
        return job.baseline

    def backend(self, job: Job) -> Backend:
        return job.open_backend("openvino", job.baseline.predictor)

    def is_quantized(self, job: Job) -> bool:
        return False

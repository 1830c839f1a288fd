"""Scores the saved IR and the baseline's, loaded from disk, on the same rows."""

from pathlib import Path

import numpy as np

from runner import digests, hardware
from runner.job import Job
from runner.measure.parity import require_finite
from runner.plugins import Stage, Task
from runner.result import MODEL_FOLDER, Metrics
from runner.training.batching import unpadded_batches

BATCH_SIZE = 16
LOGITS_FILE = "logits.npy"


class Evaluate(Stage):
    inputs = ("baseline_export", "export")

    def run(self, job: Job, output: Path) -> Metrics:
        def score_baseline(folder: Path) -> None:
            logits = _logits(
                job, job.baseline_task, job.outputs["baseline_export"], "Scoring the baseline"
            )
            np.save(folder / LOGITS_FILE, logits)

        shaped_by = {
            "model": job.keys["baseline_export"],
            "examples": digests.of_examples(job.baseline_task.eval_examples),
            "runtime": job.config.runtime.model_dump(),
            "cpu": hardware.cpu_identity(),
            "code": digests.of_code(__name__, "runner.training.batching"),
        }
        baseline = np.load(job.stored("baseline_logits", shaped_by, score_baseline) / LOGITS_FILE)
        return job.task.score(
            _logits(job, job.task, job.folder / MODEL_FOLDER, "Scoring"), baseline
        )


def _logits(job: Job, task: Task, model: Path, label: str) -> np.ndarray:
    from runner.measure.runtime import Runtime, read_ir

    runtime = Runtime(read_ir(model), job.config.runtime)
    job.reporter.environment(precision=runtime.precision, threads=runtime.threads)
    examples = task.eval_examples
    batches = unpadded_batches([example.length for example in examples], BATCH_SIZE)
    outputs = [
        runtime.logits(task.collate([examples[row] for row in rows]))
        for rows in job.reporter.track(label, batches)
    ]
    logits = np.concatenate(outputs)[np.argsort(np.concatenate(batches))]
    require_finite(logits)
    return logits

"""Estimates how long each stage of a job will take, from one timed batch of each network.

Most factors come from the jobs in `benchmarks/`. A plugin's stage counts as instant.
"""

import math
import statistics
import time
from collections.abc import Mapping, Sequence
from functools import cached_property

import torch

from runner.config import TrainConfig
from runner.data.sampling import sample
from runner.job import Job
from runner.networks.calling import forward, to_device
from runner.networks.store import count_parameters, count_weights_for_a_token
from runner.plugins import Algorithm, Example, Pace, TaskModel
from runner.training.calibration import rows_wanted
from runner.training.held_out import most_tuning_rows
from runner.training.loop import planned_epochs
from runner.training.run import uses_bf16

MEASURED_ROWS, TIMED_TOKENS = 500, 600
STEP_PASSES = 3.5  # forward passes that a training step costs
PRUNED_SHARE = 0.75  # of a dense step's time, on average over a run that prunes
SCORING_PASSES = 1.5  # for the baseline and the compressed model together
FEWEST_TIMED_ROWS = 40  # that the shortest timing runs, where a row in f32 counts as four
# A fine-tune that watches held-out rows stops after about this many epochs, or steps.
EPOCHS_TO_STOP, STEPS_TO_STOP = 2.5, 200
# Seconds for a million weights: to update them, to export them, and to answer the usual prompts.
UPDATE, EXPORT, ANSWERS = 0.002, 0.05, 0.4


class Duration:
    def __init__(self, job: Job) -> None:
        self._job = job

    def of_stage(self, name: str) -> float:
        """Returns its seconds, if it is not cached."""
        job = self._job
        match name:
            case "baseline":
                return self._fine_tune() if job.fine_tunes else 1
            case "baseline_export":
                return EXPORT * self._baseline.million_weights
            case "convert":
                return EXPORT * self._model.million_weights
            case "profile":
                return job.config.benchmark.seconds + 2 * EXPORT * self._model.million_weights
            case "train":
                return self._train()
            case "compress":
                return _own_work(job.plan.post_training, self._model)
            case "export":
                return 2 + _own_work(job.plan.assembling, self._baseline)
            case "tune":
                rows = min(most_tuning_rows(job), self._model.training_rows)
                return SCORING_PASSES * rows * self._baseline.row_seconds
            case "evaluate":
                return self._evaluate()
            case "benchmark":
                usual = job.config.benchmark.seconds * (2 + job.config.benchmark.serving)
                if job.baseline.passes_per_row > 1:
                    return usual + FEWEST_TIMED_ROWS * self._baseline.row_seconds
                return usual
        return 0

    @cached_property
    def _baseline(self) -> Pace:
        return _pace(self._job, self._job.baseline)

    @cached_property
    def _model(self) -> Pace:
        job = self._job
        return self._baseline if job.model is job.baseline else _pace(job, job.model)

    def _fine_tune(self) -> float:
        job, pace, settings = self._job, self._baseline, self._job.config.finetune
        rows = job.baseline.train_examples
        steps = self._steps(settings, rows)
        if settings.epochs == "auto" and settings.holdout_fraction:
            epoch = len(rows) / settings.rows_per_step
            steps = min(steps, max(EPOCHS_TO_STOP * epoch, STEPS_TO_STOP))
        probe = pace.seconds_for(rows) if settings.linear_probe else 0
        return probe + steps * _step_seconds(pace, settings, rows)

    def _train(self) -> float:
        job, pace, settings = self._job, self._model, self._job.config.train
        algorithms = job.plan.training.values()
        seconds = _own_work(job.plan.training, pace)
        if not job.plan.takes_steps:
            return seconds
        rows = list(job.model.train_examples)
        for algorithm in algorithms:
            rows += algorithm.further_rows(job.model)
        if source := job.task.target_source:
            seconds += source.seconds(self._baseline, pace)
        elif job.plan.has_teacher:
            seconds += self._baseline.seconds_for(rows)
        steps = min(self._steps(settings, rows), settings.max_steps or math.inf)
        share = PRUNED_SHARE if any(algorithm.needs_family for algorithm in algorithms) else 1
        return seconds + share * steps * _step_seconds(pace, settings, rows)

    def _steps(self, settings: TrainConfig, rows: Sequence[Example]) -> float:
        epochs = planned_epochs(settings, self._job.task, rows)
        return epochs * math.ceil(len(rows) / settings.rows_per_step)

    def _evaluate(self) -> float:
        job, pace = self._job, self._baseline
        seconds = SCORING_PASSES * pace.seconds_for(job.baseline.eval_examples)
        if job.predictor.generates and job.config.similarity.enabled:
            seconds += ANSWERS * pace.million_weights
        return seconds


def _own_work(algorithms: Mapping[str, Algorithm], pace: Pace) -> float:
    return sum(algorithm.seconds(pace) for algorithm in algorithms.values())


def _step_seconds(pace: Pace, settings: TrainConfig, rows: Sequence[Example]) -> float:
    row_seconds = pace.seconds_for(rows) / len(rows)
    return STEP_PASSES * settings.rows_per_step * row_seconds + UPDATE * pace.million_weights


def _pace(job: Job, model: TaskModel) -> Pace:
    rows = sample(model.train_examples or model.eval_examples, MEASURED_ROWS, 0)
    length = statistics.fmean(row.length for row in rows)
    count = math.ceil(TIMED_TOKENS / length) if model.predictor.length_unit == "tokens" else 2
    batch = sorted(rows, key=lambda row: abs(row.length - length))[:count]
    device = torch.device(job.config.device)
    network = model.load_network().to(device).eval()
    inputs = to_device(model.predictor.collate(batch), device)
    times = []
    with (
        torch.no_grad(),
        torch.autocast(device.type, torch.bfloat16, uses_bf16(job, job.config.train)),
    ):
        for _ in range(2):  # the first pass compiles kernels
            start = time.perf_counter()
            forward(network, inputs)
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            times.append(time.perf_counter() - start)
    token_seconds = times[-1] / sum(row.length for row in batch)
    weights = (
        count_parameters(network)
        if model.predictor.generates
        else count_weights_for_a_token(network)
    )
    return Pace(
        token_seconds=token_seconds,
        row_seconds=token_seconds * length,
        million_weights=weights / 1e6,
        training_rows=len(model.train_examples),
        calibration_rows=min(
            rows_wanted(job, job.plan.algorithms.values())[0], len(model.train_examples)
        ),
    )

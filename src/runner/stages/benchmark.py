"""Times the saved model against the baseline. Never cached: a timing belongs to its moment."""

import random
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from runner.core import digests, hardware
from runner.data.batching import chunks
from runner.job import Job
from runner.measure.engines import early_rows, exact_settings, open_baseline, open_model
from runner.measure.footprint import footprint
from runner.measure.latency import affordable_places, mean_of_medians, save_batches, timings_ms
from runner.measure.static_timing import time_static_shapes
from runner.plugins import Engine, Example, Inputs, Stage, TaskModel
from runner.quantization.cpu_timing import time_for_this_cpu
from runner.records.facts import Facts
from runner.records.result import TIMED_INPUTS_FILE, Metrics

FIXED_LENGTH_BATCHES = 8
STATIC_ROWS = 64
TOLERATED_SHARE = 0.9  # of a predicted speed-up
PREFIXES = {"model": "", "baseline": "baseline_", "f32": "f32_"}
THROUGHPUT_SHARE = 0.3  # of benchmark.seconds, on top of them
# A cascade's few slow rows make most of its mean, so it is timed on more.
CASCADE_ROWS, CASCADE_BATCHES = 256, 16
FEWEST_BATCHES, MOST_BATCHES, THROUGHPUT_TOKENS = 3, 8, 6000
BATCHES_OF_ONE_SHAPE = 4  # in a row, as when a whole file is sorted by length


class Benchmark(Stage):
    inputs = ("baseline_export", "export")
    runs_alone = True
    times_single_calls = True  # so a sweep can time its models again on the same batches
    throughput_unit = "rows/s"  # of `throughputs`
    opens_models_sparingly = False  # they are so large that a needless second copy may not fit
    is_early: np.ndarray | None = None  # for each row, if a model that is timed is a cascade

    def run(self, job: Job, output: Path) -> Metrics:
        if self.times_single_calls and (is_early := early_rows(job)) is not None:
            self.is_early = is_early
        elif job.config.evaluation.reference and self.times_single_calls:
            self.is_early = early_rows(job, of_baseline=True)
        metrics = self._compare(job)
        _check_prediction(job, metrics)
        if job.config.runtime.engine != "openvino" or job.predictor.graphs:
            return metrics  # the other figures come from compiling the model's one IR
        if job.config.benchmark.serving:
            job.reporter.progress("Loading each model alone", 0, None)
            folders = {"model": job.ir_folder, "baseline": job.outputs["baseline_export"]}
            for name, model in (("model", job.model), ("baseline", job.baseline)):
                found = footprint(
                    folders[name], job.config.runtime, self.usual_row(model), job.folder
                )
                metrics |= {PREFIXES[name] + figure: value for figure, value in found.items()}
            examples = job.model.timed_queries() or job.model.timed_examples()
            rows = [examples[row] for row in spread_by_length(examples, STATIC_ROWS)]
            random.Random(job.config.seed).shuffle(rows)
            metrics |= time_static_shapes(job, rows)
        if self.times_single_calls and not job.config.tuning.only:
            metrics |= time_for_this_cpu(job, self.batches(job, job.model))
        return metrics

    def usual_row(self, model: TaskModel) -> Inputs:
        """Returns the batch on which a model's memory is measured."""
        examples = model.timed_examples()
        return model.predictor.collate([examples[spread_by_length(examples, 1)[0]]])

    def warm_up(self, job: Job, engine: Engine) -> None:
        """Called on each model that a search opens for its finals, before it opens the next."""
        return

    def time_all(self, job: Job) -> tuple[dict[str, float], Metrics]:
        """Opens the model, the baseline and, if that differs, the baseline in f32, to time them."""
        runtimes = {"baseline": open_baseline(job, job.config.runtime), "model": open_model(job)}
        job.reporter.facts(Facts(baseline_precision=runtimes["baseline"].precision))
        if exact := exact_settings(job, runtimes["baseline"]):
            runtimes["f32"] = open_baseline(job, exact)
        latency, metrics = self.time(job, runtimes)
        if job.config.benchmark.serving and "throughput" not in metrics:
            if latency.get("f32", 0) >= latency["baseline"]:
                del runtimes["f32"]  # it would lose in batches too, and take long
            metrics |= twins("throughput", self.throughputs(job, runtimes))
        return latency, metrics

    def _compare(self, job: Job) -> Metrics:
        latency, metrics = self.time_all(job)
        job.reporter.facts(
            Facts(
                length_unit=job.predictor.length_unit,
                timed_batch_size=job.timed_batch_size,
                timing_key=_timing_key(job),
                timed_at=datetime.now(UTC).isoformat(timespec="seconds"),
            )
        )
        f32_latency = latency.get("f32", latency["baseline"])
        if self.times_single_calls and job.config.runtime.engine == "openvino":
            save_batches(self.batches(job, job.model), job.folder / TIMED_INPUTS_FILE)
        compared = {name: latency[name] for name in ("model", "baseline")}
        return (
            twins("latency_ms", compared)
            | metrics
            | twins("latency_mean_ms", compared)
            | {
                "speedup": latency["baseline"] / latency["model"],
                "speedup_vs_f32": f32_latency / latency["model"],
                "speedup_vs_fastest": min(f32_latency, latency["baseline"]) / latency["model"],
            }
        )

    def time(self, job: Job, runtimes: Mapping[str, Any]) -> tuple[dict[str, float], Metrics]:
        """Returns each runtime's mean latency, and further metrics of `baseline` and `model`."""
        batches = for_each_runtime(job, runtimes, partial(self.batches, job))
        seconds, is_early = job.config.benchmark.seconds, self._branch_of_each_call(job)
        timed, places = dict[str, Any](), dict[str, Any]()
        for group in timed_together(job, runtimes).values():
            affordable = affordable_places(group, batches, seconds, job.reporter, is_early)
            places |= dict.fromkeys(group, affordable)
            timed |= timings_ms(group, batches, seconds, job.reporter, 1, affordable)
        medians = {name: float(np.median(own)) for name, own in timed.items() if name != "f32"}
        metrics = twins("latency_ms", medians) | slow_calls(timed)
        if is_early and job.metrics.get("early_share"):
            metrics |= _by_branch(timed["model"], np.array(is_early)[places["model"]])
        if job.baseline.passes_per_row > 1 and "baseline" in places:
            metrics["baseline_timed_rows"] = len(places["baseline"]) * job.timed_batch_size
        return {name: mean_of_medians(own) for name, own in timed.items()}, metrics

    def _branch_of_each_call(self, job: Job) -> list[bool] | None:
        """Returns whether a cascade answers each timed row early, if it is timed on single rows."""
        is_by_row = job.timed_batch_size == 1 and not job.config.benchmark.sequence_length
        if self.is_early is None or not is_by_row:
            return None
        return list(self.is_early[self.rows(job, job.baseline.timed_examples())])

    def throughputs(self, job: Job, runtimes: Mapping[str, Any]) -> dict[str, float]:
        """Returns each runtime's rows a second, on real rows in batches of like length."""
        size = (
            job.timed_batch_size
            if job.timed_batch_size > 1
            else job.predictor.throughput_batch_size
        )
        examples = job.baseline.timed_examples()
        count = FEWEST_BATCHES
        if job.predictor.length_unit == "tokens":
            usual = size * statistics.fmean(example.length for example in examples)
            count = min(max(round(THROUGHPUT_TOKENS / usual), FEWEST_BATCHES), MOST_BATCHES)
        rows, repeats = chunks(spread_by_length(examples, count, size), size), BATCHES_OF_ONE_SHAPE
        if self.is_early is not None:
            chosen = spread_by_branch(examples, self.is_early, CASCADE_BATCHES * size)
            # The rows that go on differ from batch to batch, so no shape comes twice in a row.
            rows, repeats = chunks(sorted(chosen, key=lambda row: examples[row].length), size), 1

        def own_size(passes_per_row: int) -> int:
            """Every model gets about as many passes in a batch."""
            return max(size // passes_per_row, 1)

        def collate(model: TaskModel) -> list[Inputs]:
            own, kept = model.timed_examples(), own_size(model.passes_per_row)
            middles = (batch[(size - kept) // 2 :][:kept] for batch in rows)
            return [model.predictor.collate([own[row] for row in batch]) for batch in middles]

        job.reporter.facts(Facts(throughput_batch_size=own_size(job.model.passes_per_row)))
        seconds = THROUGHPUT_SHARE * job.config.benchmark.seconds
        batches, rates = for_each_runtime(job, runtimes, collate), {}
        for passes_per_row, group in timed_together(job, runtimes).items():
            for name, passes in timings_ms(group, batches, seconds, job.reporter, repeats).items():
                rates[name] = 1000 * own_size(passes_per_row) / mean_of_medians(passes)
        return rates

    def batches(self, job: Job, model: TaskModel) -> list[Inputs]:
        size = job.timed_batch_size
        if length := job.config.benchmark.sequence_length:
            return [
                model.predictor.synthetic_inputs(size, length, padded=False)
            ] * FIXED_LENGTH_BATCHES
        examples = model.timed_examples()
        rows = self.rows(job, job.baseline.timed_examples())
        return [
            model.predictor.collate([examples[row] for row in batch])
            for batch in chunks(rows, size)
        ]

    def rows(self, job: Job, examples: Sequence[Example]) -> list[int]:
        """Returns the rows to time, whose median length is that of the data."""
        size, vary = job.timed_batch_size, len({example.length for example in examples}) > 1
        batches = max(job.predictor.timed_rows // size if vary else FIXED_LENGTH_BATCHES, 4)
        rows = spread_by_length(examples, batches * size)
        if self.is_early is not None:
            rows = spread_by_branch(examples, self.is_early, max(CASCADE_ROWS // size, 4) * size)
        random.Random(job.config.seed).shuffle(rows)
        return rows


def for_each_runtime(
    job: Job, names: Iterable[str], make: Callable[[TaskModel], list[Inputs]]
) -> dict[str, list[Inputs]]:
    """A student has its own tokenizer, so `model` may need other batches than the baseline."""
    models = {name: model_named(job, name) for name in names}
    made = {model: make(model) for model in set(models.values())}
    return {name: made[model] for name, model in models.items()}


def model_named(job: Job, name: str) -> TaskModel:
    return ({"model": job.model} | job.students).get(name, job.baseline)


def timed_together(job: Job, runtimes: Mapping[str, Any]) -> dict[int, dict[str, Any]]:
    """Groups runtimes by their passes for a row, so that a slow one leaves the others time."""
    groups: dict[int, dict[str, Any]] = {}
    for name, runtime in runtimes.items():
        groups.setdefault(model_named(job, name).passes_per_row, {})[name] = runtime
    return groups


def twins(metric: str, by_runtime: Mapping[str, float]) -> Metrics:
    return {PREFIXES[name] + metric: one for name, one in by_runtime.items() if name in PREFIXES}


def slow_calls(timings: Mapping[str, Any]) -> Metrics:
    return twins("latency_p95_ms", {n: float(np.percentile(t, 95)) for n, t in timings.items()})


def _by_branch(passes: Sequence[Sequence[float]], is_early: np.ndarray) -> Metrics:
    """Returns a cascade's mean times for the rows that it answers early, and for the others."""
    times = np.median(passes, 0)
    branches = {"early_latency_ms": times[is_early], "late_latency_ms": times[~is_early]}
    return {name: float(own.mean()) for name, own in branches.items() if len(own)}


def _timing_key(job: Job) -> str:
    """Jobs with the same key time the same baseline on the same work."""
    config, model = job.config, job.baseline
    settings = config.benchmark.model_dump(exclude={"seconds", "serving"})
    lengths = [example.length for example in model.timed_examples()]
    work = [job.baseline_checkpoint.digest, job.task_name, job.task.labels, lengths, settings]
    return digests.of_values(work, config.runtime.model_dump(), hardware.cpu_identity())[:16]


def _check_prediction(job: Job, metrics: Metrics) -> None:
    predicted = job.metrics.get("predicted_speedup", 0)
    if metrics["speedup"] < TOLERATED_SHARE * predicted:
        speedup = metrics["speedup_vs_fastest"]
        predicted *= speedup / metrics["speedup"]
        job.reporter.warn(
            f"The latency table predicted a speed-up of {predicted:.2f}, and the saved model has "
            f"{speedup:.2f}. Raise target_speedup, or run again on an idle machine with "
            "cache.enabled=false.",
            "speedup_missed",
        )


def spread_by_length(examples: Sequence[Example], count: int, run: int = 1) -> list[int]:
    """Returns `count` runs of rows of like length, evenly spaced over all the lengths."""
    lengths = [example.length for example in examples]
    by_length = sorted(range(len(lengths)), key=lengths.__getitem__)
    middles = (int((number + 0.5) * len(lengths) / count) for number in range(count))
    starts = (max(min(middle - run // 2, len(lengths) - run), 0) for middle in middles)
    return [by_length[(start + step) % len(lengths)] for start in starts for step in range(run)]


def spread_by_branch(examples: Sequence[Example], is_early: np.ndarray, count: int) -> list[int]:
    """Returns rows of all lengths, of which a cascade answers the same share early as of all."""
    lengths = [example.length for example in examples]
    ordered = np.lexsort(np.array([lengths, is_early[: len(lengths)].tolist()]))
    return [int(ordered[int((number + 0.5) * len(ordered) / count)]) for number in range(count)]

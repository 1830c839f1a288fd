"""The benchmark stage for models that work through many documents in batches."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from runner.job import Job
from runner.measure.latency import mean_of_medians, median_latencies_ms, timings_ms
from runner.plugins import Example, Inputs, TaskModel
from runner.records.facts import Facts
from runner.records.result import Metrics
from runner.stages.benchmark import (
    FEWEST_BATCHES,
    Benchmark,
    for_each_runtime,
    slow_calls,
    spread_by_length,
    twins,
)

DOCUMENTS, QUERIES = 96, 32
QUERY_SHARE = 0.2  # of benchmark.seconds, on top of them


class TimeDocuments(Benchmark):
    def time(self, job: Job, runtimes: Mapping[str, Any]) -> tuple[dict[str, float], Metrics]:
        """The latency is the mean over the batches, so a speed-up is one in documents a second."""
        seconds, size = job.config.benchmark.seconds, job.timed_batch_size
        batches = for_each_runtime(job, runtimes, partial(self.batches, job))
        timed = timings_ms(runtimes, batches, seconds, job.reporter)
        latency = {name: mean_of_medians(passes) for name, passes in timed.items()}
        metrics = twins("throughput", {name: 1000 * size / ms for name, ms in latency.items()})
        job.reporter.facts(Facts(throughput_batch_size=size))
        if "model" in runtimes:  # a search's finals go by the documents alone
            singles = for_each_runtime(job, runtimes, partial(_single_queries, job))
            singly = median_latencies_ms(runtimes, singles, QUERY_SHARE * seconds, job.reporter)
            metrics |= twins("query_latency_ms", singly)
        return latency, metrics | slow_calls(timed)

    def throughputs(self, job: Job, runtimes: Mapping[str, Any]) -> dict[str, float]:
        latency, _ = self.time(job, runtimes)
        return {name: 1000 * job.timed_batch_size / ms for name, ms in latency.items()}

    def rows(self, job: Job, examples: Sequence[Example]) -> list[int]:
        """Each batch has rows of like length, since sentence-transformers sorts them so."""
        size = job.timed_batch_size
        return spread_by_length(examples, max(DOCUMENTS // size, FEWEST_BATCHES), size)


def _single_queries(job: Job, model: TaskModel) -> list[Inputs]:
    queries, rows = (
        model.timed_queries(),
        spread_by_length(job.baseline.timed_queries(), QUERIES),
    )
    return [model.predictor.collate([queries[row]]) for row in rows]

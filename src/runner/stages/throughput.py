"""The benchmark stage for models that work through many documents in batches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runner.core.result import Metrics
from runner.job import Job
from runner.measure.latency import median_latencies_ms, timings_ms
from runner.plugins import Example, Inputs, Task
from runner.stages.benchmark import Benchmark, spread_by_length

FEWEST_BATCHES, DOCUMENTS, QUERIES = 3, 96, 32
QUERY_SHARE = 0.2  # of benchmark.seconds, on top of them
PREFIXES = {"model": "", "baseline": "baseline_", "f32": "f32_"}


class TimeDocuments(Benchmark):
    def time(self, job: Job, runtimes: Mapping[str, Any]) -> tuple[dict[str, float], Metrics]:
        """The latency is the mean over the batches, so a speed-up is one in documents a second."""
        seconds = job.config.benchmark.seconds
        tasks = dict.fromkeys(runtimes, job.baseline_task) | {"model": job.task}
        batches = {task: self.batches(job, task) for task in {*tasks.values()}}
        by_name = {name: batches[task] for name, task in tasks.items()}
        timed = timings_ms(runtimes, by_name, seconds, job.reporter)
        latency = {name: float(np.median(passes, 0).mean()) for name, passes in timed.items()}
        named = {name: prefix for name, prefix in PREFIXES.items() if name in runtimes}
        metrics: Metrics = {
            f"{prefix}throughput": 1000 * job.timed_batch_size / latency[name]
            for name, prefix in named.items()
        }
        if "model" in runtimes:  # a search's finals go by the documents alone
            singles = {name: _single_queries(job, task) for name, task in tasks.items()}
            timed_singly = median_latencies_ms(
                runtimes, singles, QUERY_SHARE * seconds, job.reporter
            )
            metrics |= {f"{named[name]}query_latency_ms": timed_singly[name] for name in named}
        return latency, metrics

    def rows(self, job: Job, examples: Sequence[Example]) -> list[int]:
        """Each batch has rows of like length, since sentence-transformers sorts them so."""
        size = job.timed_batch_size
        return spread_by_length(examples, max(DOCUMENTS // size, FEWEST_BATCHES), size)


def _single_queries(job: Job, task: Task) -> list[Inputs]:
    queries, rows = (
        task.timed_queries(),
        spread_by_length(job.baseline_task.timed_queries(), QUERIES),
    )
    return [task.collate([queries[row]]) for row in rows]

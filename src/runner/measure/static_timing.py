"""Times the saved model on real single rows, as it is and with static shapes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from runner.measure.latency import median_latencies_ms
from runner.plugins import Example
from runner.records.facts import Facts
from runner.records.result import Metrics
from runner.runtime.openvino import Runtime
from runner.runtime.saved_model import MAIN_GRAPH, SavedModel
from runner.runtime.static_shapes import StaticRuntime, static_lengths

if TYPE_CHECKING:
    from runner.job import Job

SHARE_OF_SECONDS = 0.2  # of benchmark.seconds, on top of them


def time_static_shapes(job: "Job", rows: Sequence[Example]) -> Metrics:
    """Returns nothing where static shapes do not suit the model, or most rows are too long."""
    saved, settings = SavedModel(job.ir_folder), job.config.runtime
    if list(saved.graphs) != [MAIN_GRAPH]:
        return {}
    ir = saved.read()
    lengths = static_lengths(ir, job.checkpoint.config, settings)
    padded = (row.length + -row.length % lengths.step for row in rows)
    needed = [length for length in padded if length in lengths]
    if 2 * len(needed) <= len(rows):
        return {}
    job.reporter.progress("Compiling for static shapes", 0, None)
    job.reporter.facts(Facts(static_step=lengths.step))
    static = StaticRuntime(ir, settings)
    static.compile_for(sorted(set(needed)))
    runtimes = {"dynamic": Runtime(ir, settings), "static": static}
    singles = [job.predictor.collate([row]) for row in rows]
    batches = dict.fromkeys(runtimes, singles)
    seconds = SHARE_OF_SECONDS * job.config.benchmark.seconds
    timed = median_latencies_ms(runtimes, batches, seconds, job.reporter)
    return {
        "static_latency_ms": timed["static"],
        "static_speedup": timed["dynamic"] / timed["static"],
    }

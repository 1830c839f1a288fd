"""The run function."""

import tempfile
import time
import uuid
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from runner import digests, hardware, registry
from runner.cache import Cache
from runner.config import Config
from runner.events import Event, Reporter
from runner.job import Job, cache_key
from runner.locks import Turns
from runner.measure.memory import PeakMemory
from runner.plan import make_plan
from runner.plugins import Stage
from runner.result import Metrics

# What a reused stage says again, so that a job's record does not depend on the cache.
REPLAYED_EVENTS = ("step", "warning", "environment")


def run(config: Config, folder: Path, reporter: Reporter, sweep: Path | None = None) -> Metrics:
    """Runs the stages that the plan lists, in order, and leaves the model in `folder`."""
    plan, turns = make_plan(config), Turns(sweep)
    with turns.take(alone=False):
        reporter.environment(**hardware.describe(), libraries=digests.library_versions())
    wait = partial(reporter.progress, "Waiting for the sweep's other jobs", 0, None)
    with (
        tempfile.TemporaryDirectory(prefix=".scratch-", dir=folder) as scratch,
        closing(
            Cache(config.cache.dir if config.cache.enabled else Path(scratch), reporter.note)
        ) as cache,
    ):
        job = Job(plan, folder, cache, reporter)
        for name in plan.stages:
            stage = registry.load("stage", name)()
            reporter.send({"kind": "stage", "name": name})
            with turns.take(alone=stage.runs_alone, on_wait=wait), PeakMemory() as memory:
                start = time.perf_counter()
                metrics = _run_stage(name, stage, job)
            metrics[f"time/{name}"] = time.perf_counter() - start
            metrics[f"peak_rss_mb/{name}"] = memory.megabytes
            job.metrics |= metrics
            reporter.metrics(metrics)
    return job.metrics


def _run_stage(name: str, stage: Stage, job: Job) -> Metrics:
    settings = stage.settings(job)
    if settings is None:
        output = job.outputs[name] = job.folder / name
        # Unique, so that no stage which reads this one is ever reused.
        job.keys[name] = uuid.uuid4().hex
        output.mkdir(exist_ok=True)
        try:
            return dict(stage.run(job, output))
        finally:
            if not any(output.iterdir()):
                output.rmdir()

    inputs = [job.keys[source] for source in stage.inputs if source in job.keys]
    key = job.keys[name] = cache_key(name, inputs, settings, digests.of_plugin(stage))
    entry = job.cache.fetch(key, lambda output: _record(stage, job, output))
    if entry.reused:
        job.reporter.send({"kind": "reused", "name": name})
        _replay(entry.record["events"], job)
    job.outputs[name] = entry.folder
    return dict(entry.record["metrics"])


def _replay(events: list[Event], job: Job) -> None:
    # Evaluation rows shape no training, so they may have changed since its epochs were scored.
    rows = {digests.of_examples(task.eval_examples) for task in (job.task, job.baseline_task)}
    for event in events:
        if "scored_on" not in event or event["scored_on"] in rows:
            job.reporter.send(event)


def _record(stage: Stage, job: Job, output: Path) -> dict[str, Any]:
    events: list[Event] = []
    send = job.reporter.send

    def keep_and_send(event: Event) -> None:
        if event["kind"] in REPLAYED_EVENTS:
            events.append(event)
        send(event)

    job.reporter.send = keep_and_send
    try:
        return {"metrics": stage.run(job, output), "events": events}
    finally:
        job.reporter.send = send

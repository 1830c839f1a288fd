"""The run function."""

import os
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from runner.cache import Cache
from runner.cache.misses import EARLIER_RESULT, Parts, parts_of, what_changed
from runner.config import Config
from runner.core import digests, hardware
from runner.core.events import Event, Reporter
from runner.core.files import scratch_folder
from runner.core.locks import TimingLock
from runner.core.memory import peak_memory
from runner.execution.duration import Duration
from runner.job import Job
from runner.planning.plan import make_plan
from runner.plugins import Stage
from runner.records.facts import Facts
from runner.records.result import Metrics

# What a reused stage says again, so that a job's record does not depend on the cache.
REPLAYED_EVENTS = ("step", "warning", "facts")


def run(
    config: Config,
    folder: Path,
    reporter: Reporter,
    sweep: Path | None = None,
    *,
    last_stage: str | None = None,
) -> Metrics:
    """Runs the stages that the plan lists, in order, and leaves the model in `folder`."""
    plan, timing_lock = make_plan(config), TimingLock(sweep)
    with timing_lock.take(alone=False):
        reporter.facts(Facts(**hardware.describe(), libraries=digests.library_versions()))
    wait = partial(reporter.progress, "Waiting for the sweep's other jobs", 0, None)
    with (
        scratch_folder(folder) as scratch,
        Cache(config.cache.dir if config.cache.enabled else scratch, reporter.note) as cache,
    ):
        job = Job(plan, folder, cache, reporter)
        for name in plan.stages[:1] if config.dry_run else plan.stages:
            stage = job.stage(name)
            reporter.send({"kind": "stage", "name": name})
            with timing_lock.take(alone=stage.runs_alone, on_wait=wait), peak_memory() as peak:
                start = time.perf_counter()
                metrics = _run_stage(name, stage, job, scratch)
            metrics[f"time/{name}"] = time.perf_counter() - start
            metrics[f"peak_rss_mb/{name}"] = peak()
            job.metrics |= metrics
            reporter.metrics(metrics)
            if name == last_stage:
                break
        if config.dry_run:
            _describe_the_rest(job)
    return job.metrics


def _describe_the_rest(job: Job) -> None:
    algorithms = ", ".join(job.plan.algorithms) or "none"
    lines = [f"Plan: {job.checkpoint.name} with {algorithms}, on {job.config.backend.name}."]
    duration, minutes = Duration(job), {}
    for name in job.plan.stages[1:]:
        stage = job.stage(name)
        try:
            settings = stage.settings(job)
        except (KeyError, OSError):  # a plugin's, which reads what an earlier stage makes
            settings = None
        key = job.keys[name] = job.key_for(name, stage, settings)
        lines.append(f"  {name}: {'cached' if job.cache.has(key) else 'will run'}")
        minutes[name] = 0 if job.cache.has(key) else duration.of_stage(name) / 60
    total, longest = sum(minutes.values()), max(minutes, key=minutes.__getitem__)
    job.reporter.metrics({"estimated_minutes": total})
    lines.append(
        f"The job should take about {total:.1f} minutes on this machine, of which {longest} takes "
        f"{minutes[longest]:.1f}. That can be off by a factor of two."
    )
    if job.fine_tunes:
        lines.append("The baseline stage fine-tunes the model.")
    for line in [*lines, "This was a dry run, so nothing was trained, measured or recorded."]:
        job.reporter.note(line)


def _run_stage(name: str, stage: Stage, job: Job, scratch: Path) -> Metrics:
    settings = stage.settings(job)
    key = job.keys[name] = job.key_for(name, stage, settings)
    if settings is None:
        output = job.folder / name
        if os.path.lexists(output):  # the user's, such as data/
            output = scratch / name
        output.mkdir()
        job.outputs[name] = output
        try:
            return dict(stage.run(job, output))
        finally:
            if not any(output.iterdir()):
                output.rmdir()

    def produce(output: Path) -> dict[str, Any]:
        parts = _explain_the_miss(name, stage, settings, job)
        return _record(stage, job, output) | {"parts": parts}

    entry = job.cache.fetch(key, produce)
    if entry.reused:
        job.reporter.send({"kind": "reused", "name": name})
        _replay(entry.record["events"], job)
    job.outputs[name] = entry.folder
    return dict(entry.record["metrics"])


def _explain_the_miss(name: str, stage: Stage, settings: Mapping[str, Any], job: Job) -> Parts:
    """Says what differs from the nearest stored result. Returns what to store with this one."""
    inputs = {EARLIER_RESULT + one: job.keys[one] for one in stage.inputs if one in job.keys}
    context = {"libraries": digests.library_versions(), "code": digests.of_code(stage)}
    parts = parts_of({"settings": settings, "inputs": inputs, "context": context})
    stored = (record["parts"] for record in job.cache.recent_records(name) if "parts" in record)
    if changed := what_changed(parts, stored):
        job.reporter.note(f"The cached {name} is not reused, because of a change in {changed}.")
    return parts


def _replay(events: list[Event], job: Job) -> None:
    # Evaluation rows shape no training, so they may have changed since its epochs were scored.
    models = {job.model, job.baseline} if any("scored_on" in one for one in events) else ()
    rows = {digests.of_examples(model.eval_examples) for model in models}
    for event in events:
        if "scored_on" not in event or event["scored_on"] in rows:
            if event["kind"] == "warning":
                job.reporter.warn(event["text"], event["code"])
            else:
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

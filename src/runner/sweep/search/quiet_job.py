"""A job that a search opens only for its data."""

from pathlib import Path

from runner.cache import Cache
from runner.checkpoints.finding import find_checkpoint
from runner.config import Config
from runner.core.events import Reporter
from runner.job import Job
from runner.planning.plan import make_plan
from runner.tasks.opening import open_baseline, open_task


def open_quietly(config: Config, folder: Path) -> Job:
    """Builds a job with its data loaded and its console output silenced."""
    job = Job(make_plan(config), folder, Cache(config.cache.dir), Reporter(lambda event: None))
    job.checkpoint = job.baseline_checkpoint = find_checkpoint(config.model)
    open_task(job)
    open_baseline(job)
    return job

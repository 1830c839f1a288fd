"""Estimates a language model's memory and disk space, and refuses a job that cannot fit."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from runner.core.errors import UserError
from runner.core.memory import memory_limit
from runner.records.facts import Facts

if TYPE_CHECKING:
    from runner.job import Job

GB = 1e9
LIBRARIES_GB = 1.5  # over all of a job's processes
# These are multiples of the model's f32 size.
MEMORY_FACTOR = 2.2  # OpenVINO repacks the weights that it has mapped
DISK_FACTORS = {"baseline": 1, "baseline_export": 2, "convert": 1, "compress": 0.3}
LOGITS_COPIES = 3  # the runtime's, ours, and the previous batch's


def check_resources(job: "Job", parameters: int) -> None:
    size, limits = 4 * parameters / GB, job.config.limits
    factors = (algorithm.memory_factor() for algorithm in job.plan.algorithms.values())
    factor, logits = max([MEMORY_FACTOR, *factors]), _logits_gb(job)
    memory, disk = factor * size + LIBRARIES_GB + logits, _disk_factor(job) * size
    cache = job.config.cache.dir if job.config.cache.enabled else job.config.output_dir
    usable = limits.memory_gb or memory_limit() / GB
    free = limits.disk_gb or _free_bytes(cache) / GB
    job.reporter.note(
        f"The model is {size:.1f} GB in f32. The job needs about {memory:.1f} GB of memory and "
        f"{disk:.1f} GB of disk. It may use {usable:.1f} GB of memory and {free:.1f} GB of disk."
    )
    job.reporter.facts(
        Facts(estimated_memory_gb=round(memory, 2), estimated_disk_gb=round(disk, 2))
    )
    if memory > usable:
        if memory - logits < usable:
            advice = "Lower data.window or data.eval_batch_size"
        elif MEMORY_FACTOR * size + LIBRARIES_GB + logits < usable:
            advice = "Say algorithm=int4_awq, which needs less"
        else:
            most = max(usable - LIBRARIES_GB - logits, 0) / MEMORY_FACTOR / 4
            advice = f"Choose a model of at most {most:.2g} billion parameters"
        raise UserError(
            f"The job needs about {memory:.1f} GB of memory, and may use {usable:.1f} GB. "
            f"{advice}, or use a machine with more memory. To try it anyway, such as with swap "
            f"space, say limits.memory_gb={memory + 1:.0f}."
        )
    if disk > free:
        raise UserError(
            f"The job needs about {disk:.1f} GB of disk in {cache}, and {free:.1f} GB are free. "
            "Free some space, or point output_dir and cache.dir at a larger disk. To try it "
            f"anyway, say limits.disk_gb={disk + 1:.0f}."
        )


def _logits_gb(job: "Job") -> float:
    rows = job.config.data.eval_batch_size
    rows = job.predictor.batch_size if rows == "auto" else min(rows, len(job.model.eval_examples))
    window = max(example.length for example in job.model.eval_examples)
    vocabulary = int(job.checkpoint.config.get("vocab_size", 0))
    return LOGITS_COPIES * 4 * rows * window * vocabulary / GB


def _disk_factor(job: "Job") -> float:
    """Adds up the stages that the cache does not hold yet."""
    factor = DISK_FACTORS["compress"] if job.plan.post_training else 1  # the delivered copy
    keys = dict(job.keys)
    for name in (name for name in job.plan.stages if name in DISK_FACTORS):
        stage, is_cached = job.stage(name), False
        if name.startswith("baseline"):  # the later keys need the algorithms' own checks first
            keys[name] = job.key_for(name, stage, stage.settings(job), keys)
            is_cached = job.cache.has(keys[name])
        factor += 0 if is_cached else DISK_FACTORS[name]
    return factor


def _free_bytes(folder: Path) -> int:
    return shutil.disk_usage(next(one for one in (folder, *folder.parents) if one.exists())).free

"""The network of an earlier job, from which `train.start_from` goes on."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from runner.config import Config
from runner.core import digests
from runner.core.errors import UserError
from runner.networks.store import STRUCTURE_FILE, WEIGHTS_FILE, restore_network
from runner.networks.surgery import remember_units
from runner.plugins import registry
from runner.records.result import CONFIG_FILE, TORCH_FOLDER, Result

if TYPE_CHECKING:
    from runner.job import Job

# With other values of these, the earlier job may have trained on rows that this one scores.
SAME_SECTIONS = ("data", "seed", "finetune")


def check(job: "Job", folder: Path) -> None:
    """Raises UserError unless this job can go on from the one in `folder`."""
    start = f"train.start_from={folder}"
    if not all((folder / name).exists() for name in (CONFIG_FILE, _network(folder) / WEIGHTS_FILE)):
        raise UserError(f"{start} has no {TORCH_FOLDER}/. Give the folder of a job that trained.")
    facts, earlier = Result.load(folder).facts, yaml.safe_load((folder / CONFIG_FILE).read_bytes())
    student = None if job.model is job.baseline else job.checkpoint.digest
    if (facts.model_digest, facts.student_digest) != (job.baseline_checkpoint.digest, student):
        raise UserError(f"{start} is of another model or student. Name the same ones.")
    require_the_same_rows(start, earlier, job.config)
    _check_algorithms(job, start, earlier)


def require_the_same_rows(setting: str, earlier: dict[str, Any], config: Config) -> None:
    """`earlier` is the config of the job that `setting` names."""
    own = config.model_dump(mode="json")
    differing = [name for name in SAME_SECTIONS if earlier[name] != own[name]]
    differing += [
        f"tuning.{key}"
        for key in ("enabled", "rows")
        if earlier.get("tuning", {}).get(key) != own["tuning"][key]
    ]
    if differing:
        raise UserError(
            f"{setting} has another {differing[0]}, so it may have trained on rows that this job "
            "scores. Give both jobs the same."
        )


def _check_algorithms(job: "Job", start: str, earlier: dict[str, Any]) -> None:
    plugins = {name: registry.load("algorithm", name) for name in earlier["algorithm"]}
    trained = [name for name, plugin in plugins.items() if plugin.trains]
    if earlier["backend"]["name"] == TORCH_FOLDER and len(trained) < len(plugins):
        raise UserError(f"{start} kept only its compressed network. Make it with another backend.")
    for name in trained:
        if name not in job.plan.training:
            raise UserError(f"{start} ran {name}. List it for this job too.")
    for name, algorithm in job.plan.training.items():
        if not algorithm.can_continue:
            raise UserError(f"{name} cannot go on from an earlier job. Unset train.start_from.")


def digest(folder: Path) -> str:
    return digests.of_files(_network(folder) / name for name in (STRUCTURE_FILE, WEIGHTS_FILE))


def restore(network: Any, folder: Path, *, is_prunable: bool) -> None:
    """Makes the uncut network into the earlier job's, in place."""
    if is_prunable:
        remember_units(network)
    restore_network(network, _network(folder))


def _network(folder: Path) -> Path:
    return folder.absolute() / TORCH_FOLDER

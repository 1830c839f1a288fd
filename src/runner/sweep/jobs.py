"""Runs one job of a sweep, in whichever process the launcher chose, unless it is done already."""

import json
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel

from runner.cache import stamps
from runner.config import Config, parse
from runner.core.errors import UserError
from runner.core.locks import Turns
from runner.core.redact import redact, redact_file, remember_secrets
from runner.core.result import CONFIG_FILE, RESULT_FILE, Result
from runner.core.sweep_record import Sweep
from runner.core.terminal import printable
from runner.execution.supervisor import InSweep, supervise
from runner.planning.plan import resolve
from runner.sweep import search
from runner.sweep.fingerprint import fingerprint
from runner.tracking.job_run import Child

MEMBER_FILE = "job.json"
EARLIER_FOLDER = "earlier"
HYDRA_FILE = "multirun.yaml"  # has the whole command
SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
DONE = ("finished", "gate_failed")


class Member(BaseModel):
    """Written as a job starts, so that the sweep knows of one that dies without a result."""

    format: Literal[1] = 1
    number: int
    overrides: list[str]
    fingerprint: str | None
    # Once the job is done: the size and modification time of each file that it delivered.
    files: dict[str, list[int]] = {}

    @classmethod
    def load(cls, folder: Path) -> "Member | None":
        try:
            return cls.model_validate(json.loads((folder / MEMBER_FILE).read_bytes()))
        except (OSError, ValueError):
            return None

    def save(self, folder: Path) -> None:
        aside = folder / f".{MEMBER_FILE}.partial"
        aside.write_text(self.model_dump_json(indent=2), encoding="utf-8")
        aside.replace(folder / MEMBER_FILE)

    def has_its_files(self, folder: Path) -> bool:
        return bool(self.files) and self.files.items() <= _delivered_files(folder).items()

    def child(self, sweep: Sweep) -> Child:
        # By key, since Hydra spells values anew.
        fixed = set(map(_key, sweep.overrides)) - set(map(_key, sweep.swept))
        own = [one for one in self.overrides if _key(one) not in fixed]
        return Child(str(sweep.mlflow_run_id), self.number, " ".join(own))


def members(sweep: Path) -> dict[Path, Member]:
    """In the jobs' order."""
    folders = (file.parent for file in sweep.rglob(MEMBER_FILE))
    current = (one for one in folders if one.relative_to(sweep).parts[:1] != (EARLIER_FOLDER,))
    found = {folder: member for folder in current if (member := Member.load(folder))}
    return dict(sorted(found.items(), key=lambda item: item[1].number))


def jobs_are_current(sweep: Path) -> bool:
    """Whether it has jobs that are done, and the files and the code of each are as they were."""
    checked = []
    for folder, member in members(sweep).items():
        try:
            if Result.load(folder).status in DONE:
                config = parse(Config, yaml.load((folder / CONFIG_FILE).read_bytes(), SAFE_LOADER))
                if config.gate.write_reference and not Path(str(config.gate.reference)).exists():
                    return False
                checked.append(
                    fingerprint(config) == member.fingerprint and member.has_its_files(folder)
                )
        except (UserError, OSError, yaml.YAMLError):
            return False
    return bool(checked) and all(checked)


def _delivered_files(folder: Path) -> dict[str, list[int]]:
    """Those of `model/` and the job's other folders."""
    return {name: stamp for name, stamp in stamps(folder).items() if "/" in name}


def run_member(
    sweep: Sweep,
    number: int,
    values: Mapping[str, Any],
    overrides: Sequence[str],
    folder: Path,
    cwd: Path,
) -> Result:
    remember_secrets(values)
    if not number:
        redact_file(sweep.folder / HYDRA_FILE)
    member = Member(number=number, overrides=redact(list(overrides)), fingerprint=None)
    name = member.child(sweep).name or " ".join(member.overrides)
    print(printable(f"\nJob {number}: {name}"), flush=True)
    with suppress(UserError, OSError), Turns(sweep.folder).take(alone=False):  # the job says why
        member.fingerprint = fingerprint(resolve(values, overrides, cwd))
    with suppress(UserError):
        earlier = Result.load(folder)
        was = Member.load(folder) or member
        is_same = member.fingerprint and was.model_copy(update={"files": {}}) == member
        if earlier.status in DONE and is_same and was.has_its_files(folder):
            print("  Done already, and nothing that it depends on has changed.", flush=True)
            return earlier
        if earlier.status in DONE:
            set_aside(sweep.folder, list(folder.iterdir()), folder.name)
    (folder / RESULT_FILE).unlink(missing_ok=True)
    member.save(folder)
    skip = None
    if sweep.deadline is not None:
        others = [Result.load(job) for job in members(sweep.folder) if (job / RESULT_FILE).exists()]
        skip = search.reason_to_skip(overrides, others, sweep.deadline - time.time())
    deadline = None if search.rung_of(overrides) == search.BASELINE else sweep.deadline
    place = InSweep(sweep.folder, member.child(sweep), deadline, skip)
    result = supervise(values, overrides, folder, cwd, place)
    if result.status in DONE:
        with suppress(OSError):  # without the list, the job runs again
            member.files = _delivered_files(folder)
            member.save(folder)
    return result


def set_aside(sweep: Path, paths: Sequence[Path], name: str) -> None:
    """Results that no longer belong to the sweep are kept, out of its way."""
    place = sweep / EARLIER_FOLDER / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
    place.mkdir(parents=True, exist_ok=True)
    for path in paths:
        shutil.move(path, place / path.name)


def _key(override: str) -> str:
    return override.partition("=")[0]

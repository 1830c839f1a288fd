"""The folder in which one benchmark runs its jobs and its peers."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

from runner import Result
from runner.core import hardware
from runner.records.sweep import Sweep

HERE = Path(__file__).parent
DATA = Path(os.environ.get("DATA", "data")).resolve()
FORMAT = 1
Figures = dict[str, Any]
# The metrics of a job that are published, where it has them.
METRICS = ("quality", "baseline_quality", "quality_drop", "quality_drop_low", "quality_drop_high")
METRICS += ("size_mb", "baseline_size_mb", "sparsity", "ndcg_at_10_old_index", "kl_divergence")
METRICS += ("agreement", "early_share", "latency_mean_ms", "baseline_latency_mean_ms", "speedup")
METRICS += ("tokens_per_second", "baseline_tokens_per_second")
METRICS += ("first_token_ms", "baseline_first_token_ms")


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def model(self, name: str) -> Path:
        return self.folder / name / "model"

    def job(self, name: str, *overrides: str, environment: Mapping[str, str] = {}) -> Figures:
        """Runs a job from a cold cache. Returns its scores, its minutes and its commit."""
        own = (f"hydra.run.dir={name}", f"cache.dir={name}-cache")
        made = self._once(name, "-m", "runner", *overrides, *own, environment=environment)
        shutil.rmtree(self.folder / f"{name}-cache", ignore_errors=True)
        return made | scores(self.folder / name)

    def search(self, *overrides: str) -> tuple[Figures, Sweep]:
        """Runs `experiment=fastest` from a cold cache. Returns its minutes and its commit too."""
        own = ("hydra.sweep.dir=search", "cache.dir=search-cache")
        made = self._once("search", "-m", "runner", "-m", "experiment=fastest", *overrides, *own)
        shutil.rmtree(self.folder / "search-cache", ignore_errors=True)
        return made, Sweep.load(self.folder / "search")

    def peer(self, name: str, script: str, *arguments: object) -> None:
        """Has one of the scripts in peers/ write the model `name`."""
        self._once(name, HERE / "peers" / script, *arguments, self.model(name))

    def scored(self, name: str, *arguments: object, environment: Mapping[str, str] = {}) -> Figures:
        """Returns the scores that `runner.evaluate` gives the last of some saved models."""
        own = (f"output_dir={name}", "benchmark.enabled=false")
        self._once(name, "-m", "runner.evaluate", *arguments, *own, environment=environment)
        return scores(max((self.folder / name).glob("evaluations/*/*/result.json")).parent)

    def _once(self, name: str, *arguments: object, environment: Mapping[str, str] = {}) -> Figures:
        record = self.folder / f"{name}.json"
        if not record.exists():
            start, commit = time.monotonic(), _commit()
            command = [sys.executable, *map(str, arguments)]
            subprocess.run(command, cwd=self.folder, env={**os.environ, **environment}, check=True)
            minutes = (time.monotonic() - start) / 60
            record.write_text(json.dumps({"minutes": round(minutes, 1), "commit": commit}))
        return dict(json.loads(record.read_text()))

    def record(self, file: Path, figures: Figures) -> None:
        machine = hardware.describe()
        header = {
            "format": FORMAT,
            "date": date.today().isoformat(),
            "commit": _commit(),
            "cpu": machine["cpu"],
            "vnni": machine["cpu_vnni"],
            "bf16": machine["cpu_bf16"],
            "cores": machine["cores"],
        }
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(header | {"figures": figures}, indent=2) + "\n")


def scores(job: Path) -> Figures:
    metrics = Result.load(job).metrics
    return {name: round(metrics[name], 5) for name in METRICS if name in metrics}


def _commit() -> str:
    command = ["git", "rev-parse", "--short", "HEAD"]
    return subprocess.run(
        command, cwd=HERE, capture_output=True, text=True, check=True
    ).stdout.strip()

"""Kills a first job at random moments, each in a new output_dir, and runs the command again.

    python benchmarks/kills.py [KILLS] [JOBS_AT_ONCE]

The job exports and scores a tiny ResNet. The signals take turns.
"""

import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from common import HERE, print_hardware

SIGNALS = (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)


def start(job: list[str], folder: Path) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-m", "runner", *job, f"output_dir={folder}"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def trial(job: list[str], root: Path, seconds: float, number: int) -> str:
    """What is wrong after the second command, or "clean"."""
    folder, how = root / str(number), SIGNALS[number % len(SIGNALS)]
    moment = random.Random(number).uniform(0, seconds)
    first = start(job, folder)
    with suppress(subprocess.TimeoutExpired):
        first.communicate(timeout=moment)
    if first.poll() is not None:
        return trial(job, root / "again", moment, number)  # it ended before its kill
    os.killpg(first.pid, how)
    said = first.communicate()[0].strip().rpartition("\n")[2][:50]
    second = start(job, folder)
    printed = second.communicate()[0]
    outcome = f"failed: {printed[-500:]}" if second.returncode else leftovers(folder)
    print(f"{number}: {how.name} at {moment:.1f} s, after {said!r}: {outcome}", flush=True)
    return outcome


def leftovers(folder: Path) -> str:
    with closing(sqlite3.connect(folder / "mlflow.db")) as database:
        statuses = [status for (status,) in database.execute("SELECT status FROM runs")]
    last = json.loads(max(folder.glob("runs/*/result.json")).read_text())
    if last["status"] != "finished" or "RUNNING" in statuses or "FINISHED" not in statuses:
        return f"the job is {last['status']}, and the runs are {statuses}"
    scratch = [*folder.glob("runs/*/.scratch-*"), *folder.glob(".mlflow*")]
    return f"{scratch} stayed" if scratch else "clean"


def main(kills: int = 50, at_once: int = 2) -> None:
    sys.path.insert(0, str(HERE.parent / "tests"))
    import tiny

    print_hardware()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(at_once) as pool:
        root = Path(scratch)
        model = tiny.save_timm("resnet", root / "model")
        data = tiny.write_class_folders(root / "data", tiny.write_picture)
        job = ["model=custom", f"model.id={model}", f"data.path={data}", "algorithm=none"]
        job += ["benchmark.enabled=false", "runtime.threads=1"]
        began = time.perf_counter()
        start(job, root / "whole").communicate()
        seconds = time.perf_counter() - began
        print(f"An unbroken job takes {seconds:.1f} s.", flush=True)
        outcomes = Counter(pool.map(partial(trial, job, root, seconds), range(kills)))
    print(f"{outcomes['clean']} of {kills} ended in a finished job and no RUNNING run.")
    sys.exit(outcomes["clean"] != kills)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Times `python -m runner.report` on 500 jobs, made by varying one real job's result.

Usage: big_report.py JOB_FOLDER
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runner import Result
from runner.records.sweep import Sweep

JOBS = 500

if __name__ == "__main__":
    real, generator = Result.load(Path(sys.argv[1])), random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(JOBS):
            (folder := Path(scratch) / str(number)).mkdir()
            metrics = real.metrics | {
                name: real.metrics[name] * generator.uniform(0.8, 1)
                for name in ("accuracy", "latency_ms", "size_mb")
            }
            overrides = [*real.overrides, f"seed={number}", f"calibration={{samples:{number}}}"]
            real.model_copy(
                update={"metrics": metrics, "overrides": overrides, "folder": folder}
            ).save()
        Sweep(status="finished", jobs=list(map(str, range(JOBS))), folder=Path(scratch)).save()
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "runner.report", scratch], check=True, stdout=subprocess.DEVNULL
        )
        print(f"A report over {JOBS} jobs took {time.perf_counter() - start:.1f} s.")

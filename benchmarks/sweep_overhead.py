"""What a sweep of 40 jobs on a tiny model costs besides their stages, and what repeating it costs.

Usage: sweep_overhead.py [OVERRIDE...]
"""

import itertools
import json
import sys
import tempfile
from pathlib import Path

from common import HERE, print_hardware, spread, timed

sys.path.append(str(HERE.parent / "tests"))
import tiny

JOBS, REPEATS = 40, 3


def main(scratch: Path, overrides: list[str]) -> None:
    command = [
        *(sys.executable, "-m", "runner", "-m", "model=custom", "algorithm=weight_compression"),
        f"model.id={tiny.save(tiny.classifier(), scratch / 'model')}",
        f"data.path={tiny.write_splits(scratch / 'data')}",
        *(f"data.max_eval=range(10,{10 + JOBS})", "benchmark.enabled=false"),
        *(f"output_dir={scratch / 'outputs'}", *overrides),
    ]
    seconds, _ = timed(*command)
    files = sorted(
        scratch.glob("outputs/sweeps/*/*/result.json"), key=lambda file: int(file.parent.name)
    )
    in_stages = [
        sum(
            metrics[f"time/{name.partition('/')[2]}"]
            for name in metrics
            if name.startswith("peak_rss_mb/")
        )
        for metrics in (json.loads(file.read_bytes())["metrics"] for file in files)
    ]
    gaps = [b.stat().st_mtime - a.stat().st_mtime for a, b in itertools.pairwise(files)]
    overhead = (seconds - sum(in_stages)) / len(files)
    print_hardware()
    print(
        f"{len(files)} jobs took {seconds:.1f} s. From one job's end to the next: {spread(gaps)} s."
    )
    print(f"Outside the stages, start-up and report included: {overhead:.2f} s a job.")
    print(f"Repeating the sweep: {spread([timed(*command)[0] for _ in range(REPEATS)], 1)} s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), sys.argv[1:])

"""Runs one sweep on a quiet machine, and again with a busy loop during some of its jobs.

Usage: busy_sweep.py OVERRIDE...

The overrides give the model, the data and a list of algorithms. The loop runs during the first
half of the jobs, and in a third sweep during the second half and the joint timing after it.
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

from common import print_hardware


def sweep(overrides, folder, is_busy):
    command = [sys.executable, "-u", "-m", "runner", "-m", *overrides, f"output_dir={folder}"]
    loops = []

    def set_load(*, busy):
        if busy and not loops:
            loops.append(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        elif loops and not busy:
            loops[0].kill()
            loops.pop().wait()

    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            for line in process.stdout:
                if line.startswith("Job "):
                    set_load(busy=is_busy(int(line.split()[1].rstrip(":"))))
                if "drifted" in line:
                    print(line.strip())
        finally:
            set_load(busy=False)
    if process.returncode:
        raise SystemExit(f"{command} failed.")
    (table,) = folder.glob("sweeps/*/*.csv")
    return list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))


def show(name, rows):
    ranked = sorted(rows, key=lambda row: float(row["latency_ms"]))
    cells = (f"job {row['job']} {float(row['latency_ms']):.1f} ms" for row in ranked)
    print(f"{name}: {', '.join(cells)}", flush=True)


def main(overrides):
    print_hardware()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        overrides = [*overrides, f"cache.dir={root / 'cache'}"]  # so all three have the same models
        rows = sweep(overrides, root / "quiet", lambda job: False)
        show("Quiet", rows)
        half = sum(row["job"].isdigit() for row in rows) / 2
        show("First half busy", sweep(overrides, root / "first", lambda job: job < half))
        show("Second half busy", sweep(overrides, root / "second", lambda job: job >= half))


if __name__ == "__main__":
    main(sys.argv[1:])

"""Times runner.predict beside plain_openvino.py, and follows each one's memory.

Usage: predict_speed.py MODEL_FOLDER TEXTS.csv ROWS

The rows are drawn at random from the file. Start-up counts in both times.
"""

import csv
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import HERE, print_hardware


def follow(*command):
    start, megabytes = time.perf_counter(), []
    process = psutil.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            megabytes.append(process.memory_info().rss / 1e6)
        time.sleep(0.25)
    if process.returncode:
        raise SystemExit(f"{command} failed.")
    quarters = (max(megabytes[: len(megabytes) * n // 4]) for n in range(1, 5))
    return time.perf_counter() - start, ", ".join(f"{peak:.0f}" for peak in quarters)


def main(model, source, count):
    header, *rows = csv.reader(source.open(newline=""))
    with tempfile.TemporaryDirectory() as folder:
        given, ours, theirs = (Path(folder, f"{name}.csv") for name in ("in", "ours", "theirs"))
        with given.open("w", newline="") as file:
            csv.writer(file).writerows([header, *random.Random(0).choices(rows, k=count)])
        found = {
            "runner.predict": follow("-m", "runner.predict", model, given, "--output", ours),
            "the script": follow(HERE / "plain_openvino.py", "predict", model, given, theirs),
        }
        both = zip(*(csv.DictReader(file.open(newline="")) for file in (ours, theirs)), strict=True)
        same = sum(one["prediction"].lower() == other["prediction"].lower() for one, other in both)
    print_hardware()
    for name, (seconds, peaks) in found.items():
        print(f"{name}: {seconds:.0f} s. Peak MB by the end of each quarter: {peaks}.")
    print(f"They agree on {same / count:.2%} of the rows.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))

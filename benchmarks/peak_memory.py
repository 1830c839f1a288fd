"""Runs a command, and prints the peak of the resident memory of all its processes together.

Usage: peak_memory.py COMMAND... Mapped files count, and shared pages count once for each process.
"""

import sys
import time
from contextlib import suppress

import psutil

SAMPLE_SECONDS = 0.05


def main(command: list[str]) -> int:
    process, peak, start = psutil.Popen(command), 0, time.monotonic()
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(SAMPLE_SECONDS)
    print(f"Peak memory: {peak / 1e9:.2f} GB, in {time.monotonic() - start:.0f} s.")
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

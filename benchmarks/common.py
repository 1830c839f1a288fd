"""What the benchmarks share: the hardware's name, and ratios with their spread."""

import statistics
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from runner.core import hardware

HERE = Path(__file__).parent


def print_hardware() -> None:
    found = hardware.describe()
    print("{cpu}, {cores} cores, VNNI {cpu_vnni}, bf16 {cpu_bf16}".format(**found), flush=True)


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, then the least and the most."""
    median, least, most = (f"{f(values):.{digits}f}" for f in (statistics.median, min, max))
    return f"{median} ({least} to {most})" if len(values) > 1 else median


def ratios(above: Sequence[float], below: Sequence[float]) -> str:
    """Of each round's own pair, so that the machine's drift cancels."""
    return spread([one / other for one, other in zip(above, below, strict=True)])


def timed(*command: object) -> tuple[float, str]:
    """The seconds that a command takes, and what it prints."""
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return time.perf_counter() - start, done.stdout

"""Resident memory: the peak of a block of code, and the course of a process."""

import csv
import ctypes
import gc
import resource
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.05
LOG_SECONDS = 0.25


class PeakMemory:
    def __init__(self) -> None:
        self.megabytes = 0.0
        self._process = psutil.Process()
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "PeakMemory":
        gc.collect()
        gc.freeze()  # what outlives a stage is the libraries', and walking it takes half a second
        release_freed_memory()
        self._record_before = _process_record()
        self._sample()
        self._sampler.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._sampler.join()
        self._sample()
        # Samples miss spikes. The kernel's figure does not, but it covers the process's whole life.
        if (record := _process_record()) > self._record_before:
            self.megabytes = max(self.megabytes, record / 1e6)

    def _watch(self) -> None:
        while not self._done.wait(SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        self.megabytes = max(self.megabytes, self._process.memory_info().rss / 1e6)


@contextmanager
def memory_log(pid: int, file: Path, stage: Callable[[], str]) -> Iterator[None]:
    """Writes another process's memory as it goes, so the file outlives an out-of-memory kill."""
    done, start = threading.Event(), time.monotonic()

    def write() -> None:
        # A full disk is for the job to report.
        with suppress(psutil.Error, OSError), file.open("w", newline="", buffering=1) as stream:
            writer, process = csv.writer(stream), psutil.Process(pid)
            writer.writerow(["seconds", "stage", "rss_mb"])
            while not done.wait(LOG_SECONDS) and (rss := process.memory_info().rss):
                writer.writerow([f"{time.monotonic() - start:.2f}", stage(), f"{rss / 1e6:.1f}"])

    sampler = threading.Thread(target=write, daemon=True)
    sampler.start()
    try:
        yield
    finally:
        done.set()
        sampler.join()


def release_freed_memory() -> None:
    """glibc keeps freed blocks, which add up to gigabytes when tensor sizes vary."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _process_record() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

"""Peak resident memory of a block of code."""

import ctypes
import gc
import resource
import sys
import threading

import psutil

SAMPLE_SECONDS = 0.05


class PeakMemory:
    def __init__(self) -> None:
        self.megabytes = 0.0
        self._process = psutil.Process()
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "PeakMemory":
        gc.collect()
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


def release_freed_memory() -> None:
    """glibc keeps freed blocks, which add up to gigabytes when tensor sizes vary."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _process_record() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

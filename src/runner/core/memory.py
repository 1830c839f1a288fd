"""Resident memory: the peak of a block of code, and the course of a process."""

import ctypes
import gc
import mmap
import resource
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.05
LOG_SECONDS = 0.25
MAPPED_GROWTH_BYTES = 16e6
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
CGROUP_LIMITS = {"/sys/fs/cgroup": "memory.max", "/sys/fs/cgroup/memory": "memory.limit_in_bytes"}


@contextmanager
def peak_memory() -> Iterator[Callable[[], float]]:
    """Yields a function that gives the block's peak in megabytes, once the block has ended."""
    gc.collect()
    gc.freeze()  # what outlives a stage is the libraries', and walking it takes half a second
    release_freed_memory()
    process, record = psutil.Process(), _process_record()
    samples = [process.memory_info().rss]
    with _every(SAMPLE_SECONDS, lambda: samples.append(process.memory_info().rss)):
        yield lambda: max(samples) / 1e6
    # Samples miss spikes. The kernel's figure does not, but it covers the process's whole life.
    samples += [process.memory_info().rss, _process_record() * (_process_record() > record)]


@contextmanager
def memory_log(pid: int, file: Path, stage: Callable[[], str]) -> Iterator[None]:
    """Writes another process's memory as it goes, so the file outlives an out-of-memory kill."""
    start = time.monotonic()

    def write() -> None:
        with suppress(psutil.Error, OSError), file.open("a") as stream:
            if rss := psutil.Process(pid).memory_info().rss:
                print(f"{time.monotonic() - start:.2f},{stage()},{rss / 1e6:.1f}", file=stream)

    with suppress(OSError):  # a full disk is for the job to report
        file.write_text("seconds,stage,rss_mb\n")
    with _every(LOG_SECONDS, write):
        yield


@contextmanager
def _every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    def repeat() -> None:
        while not done.wait(seconds):
            action()

    done, thread = threading.Event(), threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def release_freed_memory() -> None:
    """glibc keeps freed blocks, which add up to gigabytes when tensor sizes vary."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def free_unused_models() -> None:
    """Frees the networks that only cycles still refer to, before the next one is loaded."""
    gc.collect()
    release_freed_memory()


def release_mapped_weights() -> None:
    """Drops the pages of mapped IR weights, which OpenVINO keeps although it has repacked them.

    The mappings stay valid, and a page that is needed again is read back from its file.
    """
    maps = Path("/proc/self/maps")
    for line in maps.read_bytes().splitlines() if maps.exists() else ():
        if not line.endswith(b"_model.bin"):
            continue
        addresses, permissions = line.split()[:2]
        if b"w" not in permissions:
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            span = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
            ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED)


class MappedWeights:
    """Keeps a server from holding a whole table of tokens, of which a row reads a few lines."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._bytes_after_one_row: int | None = None
        release_mapped_weights()

    def release_if_grown(self) -> None:
        """Is called after each row. The pages that every row needs do not count as growth."""
        mapped = getattr(self._process.memory_info(), "shared", 0)  # only Linux reports it
        if self._bytes_after_one_row is None:
            self._bytes_after_one_row = mapped
        elif mapped > self._bytes_after_one_row + MAPPED_GROWTH_BYTES:
            release_mapped_weights()
            self._bytes_after_one_row = None


def memory_limit() -> int:
    """Returns the machine's memory in bytes, or its container's limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        groups = {line.rpartition(":")[2] for line in Path("/proc/self/cgroup").read_text().split()}
        for group in (Path(one.lstrip("/")) for one in groups):
            for level, (root, name) in product([group, *group.parents], CGROUP_LIMITS.items()):
                with suppress(OSError, ValueError):  # it is absent, or says "max"
                    limits.append(int(Path(root, level, name).read_text()))
    return min(limits)


def reuse_freed_memory() -> None:
    """Has glibc keep freed blocks until `release_freed_memory`, since new pages are slow."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
        set_option(M_TRIM_THRESHOLD, 2**30)


def _process_record() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

"""A process that imports the libraries once, and forks each of a sweep's workers.

It computes nothing, so it has none of the threads that would make a fork unsafe.
"""

import gc
import importlib
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

from runner.core import digests
from runner.execution import worker
from runner.execution.processes import NUMBER

STREAMS = 3  # come with each request: the worker's stdin, stdout and stderr
USUAL_MODULES = (
    *("torch", "transformers.modeling_utils", "transformers.models.auto.tokenization_auto"),
    *("openvino", "optimum.exporters.openvino", "nncf.torch", "scipy.stats"),
)
# What one worker imports of these, the next finds ready. Never a plugin's or a checkpoint's code.
TRUSTED_PACKAGES = (*digests.LIBRARIES, "runner", "datasets", "scipy", "sklearn", "PIL")


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel = socket.socket(fileno=0)
    _preload(USUAL_MODULES)
    digests.library_versions()
    wanted: list[str] = []
    while streams := socket.recv_fds(channel, 1, STREAMS)[1]:
        _preload(wanted)
        with tempfile.TemporaryFile("w+") as imported:
            if not (child := os.fork()):
                channel.detach()
                _work(streams, imported)
            for stream in streams:
                os.close(stream)
            with suppress(OSError):
                channel.sendall(NUMBER.pack(child))
                channel.sendall(NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
            imported.seek(0)
            wanted = imported.read().split("\n")[:-1]
    os._exit(0)  # tearing the libraries down takes seconds


def _work(streams: list[int], imported: IO[str]) -> None:
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    inherited = set(sys.modules)

    def list_new_modules() -> None:
        with suppress(OSError):
            imported.writelines(f"{name}\n" for name in list(sys.modules) if name not in inherited)
            imported.flush()

    worker.main(before_the_end=list_new_modules)


def _preload(modules: Iterable[str]) -> None:
    gc.disable()
    for name in modules:
        if name.partition(".")[0] in TRUSTED_PACKAGES:
            with suppress(Exception):  # a worker that needs it will report why
                module = importlib.import_module(name)
                if name.startswith("runner."):
                    digests.of_code(module)
    gc.freeze()
    gc.enable()


if __name__ == "__main__":
    main()

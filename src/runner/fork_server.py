"""A process that imports the libraries once, and forks each of a sweep's workers.

It computes nothing, so it has none of the threads that would make a fork unsafe.
"""

import gc
import importlib
import os
import signal
import socket
import sys
from contextlib import suppress

from runner import digests, worker
from runner.processes import NUMBER

STREAMS = 3  # come with each request: the worker's stdin, stdout and stderr
LIBRARIES = (
    *("torch", "transformers.modeling_utils", "transformers.models.auto.tokenization_auto"),
    *("openvino", "optimum.exporters.openvino", "nncf.torch", "scipy.stats"),
    "nncf.openvino.quantization.quantize_model",
)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel = socket.socket(fileno=0)
    _preload()
    while streams := socket.recv_fds(channel, 1, STREAMS)[1]:
        if not (child := os.fork()):
            channel.detach()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
                os.close(stream)
            worker.main()
        for stream in streams:
            os.close(stream)
        with suppress(OSError):
            channel.sendall(NUMBER.pack(child))
            channel.sendall(NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
    os._exit(0)  # tearing the libraries down takes seconds


def _preload() -> None:
    gc.disable()
    for name in LIBRARIES:
        with suppress(Exception):  # the worker that needs it will report why
            importlib.import_module(name)
    digests.library_versions()
    digests.of_code("runner.models", "runner.backends", "runner.measure", "runner.training")
    gc.freeze()
    gc.enable()
    sys.stdout.flush()


if __name__ == "__main__":
    main()

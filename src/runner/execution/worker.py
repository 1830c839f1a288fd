"""A job's own process. It gets a request over a connection, and sends events back."""

import errno
import gc
import json
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from runner.config import Config
from runner.core.errors import GateError, RunnerError, UnsupportedError
from runner.core.events import Event, Reporter
from runner.records.result import LOG_FILE

YOUNG_OBJECTS = 20_000
# As the system, torch on a CPU, torch on a GPU and OpenVINO say it.
OUT_OF_MEMORY = (
    *(os.strerror(errno.ENOMEM), "can't allocate memory", "CUDA out of memory"),
    *("std::bad_alloc", "Failed to allocate"),
)


def main(connection: Connection, before_the_end: Callable[[], None] = lambda: None) -> None:
    # Ctrl-C reaches the whole process group. The supervisor decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The libraries' imports make a million objects, which the collector would walk many times.
    gc.set_threshold(YOUNG_OBJECTS)
    request = json.loads(connection.recv_bytes())
    threading.Thread(target=_exit_with_supervisor, args=[connection], daemon=True).start()
    folder, sweep = Path(request["folder"]), request["sweep"] and Path(request["sweep"])
    with (folder / LOG_FILE).open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    logging.basicConfig(format="%(asctime)s %(name)s %(levelname)s %(message)s")
    log = logging.getLogger("runner")
    log.setLevel(logging.INFO)

    def send(event: Event) -> None:
        if event["kind"] != "progress":
            log.info("%s", " ".join(map(str, event.values())))
        connection.send_bytes(json.dumps(event).encode())

    try:
        from runner.execution import pipeline

        pipeline.run(Config.model_validate(request["config"]), folder, Reporter(send), sweep)
        status, message = "finished", None
    except GateError as error:
        status, message = "gate_failed", str(error)
    except UnsupportedError as error:
        status, message = "skipped", str(error)
    except Exception as error:
        status, message = "failed", _explain(error)
    before_the_end()
    send({"kind": "end", "status": status, "error": message})
    # Tearing down torch and OpenVINO takes seconds, and nothing is left to save.
    os._exit(0)


def _explain(error: Exception) -> str:
    if isinstance(error, RunnerError):
        return str(error)
    logging.getLogger("runner").error("%s", traceback.format_exc())
    # The second is all that OpenVINO says when it cannot write.
    if any(sign in str(error) for sign in (os.strerror(errno.ENOSPC), "iostream error")):
        return (
            "A file could not be written, most likely because the disk is full. Free some "
            "space, or point output_dir and cache.dir elsewhere."
        )
    if isinstance(error, MemoryError) or any(sign in str(error) for sign in OUT_OF_MEMORY):
        return (
            "The job ran out of memory. Lower the batch sizes or data.max_length (for a language "
            "model, data.window), or give it more memory."
        )
    return f"{type(error).__name__}: {str(error).strip()[:600]}\nThe log has the traceback."


def _exit_with_supervisor(connection: Connection) -> None:
    connection.poll(None)  # nothing more is sent, so this returns only when the other end closes
    os._exit(1)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))

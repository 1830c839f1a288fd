"""A job's own process. It reads a request on stdin, and writes events on stdout."""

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
from pathlib import Path

from runner.config import Config
from runner.core.errors import GateError, RunnerError, UnsupportedError
from runner.core.events import Event, Reporter
from runner.execution import pipeline

YOUNG_OBJECTS = 20_000


def main(before_the_end: Callable[[], None] = lambda: None) -> None:
    # Ctrl-C reaches the whole process group. The supervisor decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The libraries' imports make a million objects, which the collector would walk many times.
    gc.set_threshold(YOUNG_OBJECTS)
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_supervisor, daemon=True).start()

    # Events keep the real stdout. All that the libraries print goes to stderr, which is the log.
    channel = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    logging.basicConfig(format="%(asctime)s %(name)s %(levelname)s %(message)s")
    log = logging.getLogger("runner")
    log.setLevel(logging.INFO)

    def send(event: Event) -> None:
        if event["kind"] != "progress":
            log.info("%s", " ".join(map(str, event.values())))
        print(json.dumps(event), file=channel, flush=True)

    folder = Path(request["folder"])
    try:
        sweep = Path(request["sweep"]) if request.get("sweep") else None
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
    return f"{type(error).__name__}: {str(error).strip()[:600]}\nThe log has the traceback."


def _exit_with_supervisor() -> None:
    while os.read(0, 1024):
        pass
    os._exit(1)


if __name__ == "__main__":
    main()

"""What multiprocessing's fork server imports, so that a sweep's jobs need not. Only it may.

The server computes nothing, so it has none of the threads that would make a fork unsafe.
"""

import atexit
import gc
import importlib
import os
import signal
import sys
import tempfile
from contextlib import suppress

from runner.core import digests

USUAL_MODULES = (
    *("torch", "transformers.modeling_utils", "transformers.models.auto.tokenization_auto"),
    *("openvino", "optimum.exporters.openvino", "nncf.torch", "scipy.stats", "joblib"),
)
# What one job imports of these, the next finds ready. A plugin's or a checkpoint's code never is.
TRUSTED_PACKAGES = (*digests.LIBRARIES, "runner", "datasets", "joblib", "scipy", "sklearn", "PIL")
SERVER = os.getpid()
_wanted = tempfile.TemporaryFile("a+")  # noqa: SIM115 (the server and its jobs share it)


def record_imports() -> None:
    """A job calls this as it ends."""
    with suppress(OSError):
        print(*list(sys.modules), file=_wanted, flush=True)


def _import_wanted() -> None:
    if os.getpid() != SERVER:
        return
    gc.disable()
    _wanted.seek(0)
    for name in (*USUAL_MODULES, *_wanted.read().split()):
        if name.partition(".")[0] in TRUSTED_PACKAGES and name not in sys.modules:
            with suppress(Exception):  # a job that needs it will report why
                importlib.import_module(name)
    _wanted.truncate(0)
    digests.of_code(*(one for name, one in list(sys.modules.items()) if name.startswith("runner.")))
    gc.freeze()
    gc.enable()


signal.signal(signal.SIGINT, signal.SIG_IGN)
for stream in (1, 2):
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
_import_wanted()
digests.library_versions()
os.register_at_fork(before=_import_wanted)
atexit.register(os._exit, 0)  # tearing the libraries down takes seconds

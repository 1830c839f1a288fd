import gc
import os
import signal

import pytest

from runner.core import hardware, memory
from runner.execution import worker

# Each takes many seconds to set up, so the tests that use it are kept together on one worker.
COSTLY_FIXTURES = ("warm_workers", "delivered")


def pytest_configure(config):
    os.environ["CXX"] = "/no/compiler"  # no job may need one
    # A shell starts a background command with SIGINT ignored, and tests send that signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(worker.YOUNG_OBJECTS)
    memory.reuse_freed_memory()
    # With a core to itself, a process starts no threads that would spin on the others' cores.
    if (name := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(name.removeprefix("gw")) % len(cores)]})


@pytest.hookimpl(trylast=True)  # after pytest-cov has started, so that it sees the imports
def pytest_sessionstart(session):
    # The fixtures import torch, which the process that only hands out tests need not wait for.
    if not session.config.getoption("numprocesses", None):
        for module in ("models", "jobs", "commands"):
            session.config.pluginmanager.import_plugin(f"fixtures.{module}")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [name not in item.fixturenames for name in COSTLY_FIXTURES])


def pytest_runtest_setup(item):
    if item.get_closest_marker("crashes_with_amx") and hardware.cpu_has_amx():
        pytest.skip("it asks for linear_as_convolution, on which OpenVINO can crash with AMX")

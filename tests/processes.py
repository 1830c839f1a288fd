"""Runs the command line in processes of its own."""

import json
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import psutil
from mlflow import MlflowClient


def start(*arguments, cwd, env=None):
    return subprocess.Popen(
        [sys.executable, "-m", "runner", *arguments],
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A shell's background jobs ignore Ctrl-C, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def results(folder):
    files = folder.glob("outputs/[rs]*/**/result.json")
    files = sorted(files, key=lambda file: (file.parents[1], len(file.parent.name), file))
    return [json.loads(file.read_text()) for file in files]


def worker_of(process):
    """In a sweep it is a child of the fork server."""
    for child in psutil.Process(process.pid).children():
        if "runner.execution.worker" in child.cmdline():
            return child
        if "runner.execution.preload" in " ".join(child.cmdline()):
            return child.children()[0]


def install(project, site):
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--quiet", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, project], check=True)
    return site


def store(folder):
    return MlflowClient(f"sqlite:///{folder}/outputs/mlflow.db")


@contextmanager
def killing_the_worker(when):
    """Kills the job that this process has forked, as soon as `when()` holds."""

    def watch():
        while not done.wait(0.005):
            if when():
                worker_of(psutil.Process()).kill()
                return

    done, thread = threading.Event(), threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()

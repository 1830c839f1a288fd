"""Runs the command line in processes of its own."""

import json
import signal
import subprocess
import sys

import psutil
from mlflow import MlflowClient


def start(*arguments, cwd):
    return subprocess.Popen(
        [sys.executable, "-m", "runner", *arguments],
        cwd=cwd,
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
    children = psutil.Process(process.pid).children()
    modules = {"runner.execution.worker", "runner.execution.preload"}
    child = next(child for child in children if modules & set(child.cmdline()))
    return child if "runner.execution.worker" in child.cmdline() else child.children()[0]


def store(folder):
    return MlflowClient(f"sqlite:///{folder}/outputs/mlflow.db")

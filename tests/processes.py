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
    children = psutil.Process(process.pid).children()
    return next(child for child in children if "runner.worker" in child.cmdline())


def store(folder):
    return MlflowClient(f"sqlite:///{folder}/outputs/mlflow.db")

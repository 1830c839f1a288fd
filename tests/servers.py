"""Runs the HTTP server on a loopback port: on a thread, or as the command that users start."""

import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
import uvicorn

from runner.runtime.predictor import predictor_class_for
from runner.runtime.saved_model import SavedModel
from runner.serve.listening import bind
from runner.serve.model import ServedModel
from runner.serve.routes import make_app
from runner.serve.settings import Limits, ModelSettings


def open_served(folder, **options):
    saved = SavedModel.find(folder)
    predictor_class = predictor_class_for(saved, None, trust_remote_code=False)
    return ServedModel(saved, ModelSettings(predictor_class, "tiny"), **options)


def client_of(address):
    return httpx.Client(base_url=address, trust_env=False, timeout=60)


@contextmanager
def on_a_thread(model, key=None, **limits):
    """Yields a client."""
    app = make_app(model, Limits(**limits), key)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with bind("127.0.0.1", 0) as bound:
        bound.listen()
        address = f"http://127.0.0.1:{bound.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([bound],))
        thread.start()
        try:
            with client_of(address) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def as_a_process(*arguments, env=None, python=sys.executable, cwd=None):
    """Yields the process, whose output can be read once it has ended, and its address."""
    with subprocess.Popen(
        [python, *map(str, arguments), "--port", "0"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | (env or {}),
        cwd=cwd,
    ) as process:
        try:
            printed = ""
            while not (address := re.search(r"at (http://\S+)", printed)):
                line = process.stdout.readline()
                assert line, printed
                printed += line
            yield process, address[1]
        finally:
            process.kill()

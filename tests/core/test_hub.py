"""The real hub client, against a loopback server that answers as the hub does."""

import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

FETCH = """
import sys, time
time.sleep = lambda seconds: None  # the client waits before it tries again
from runner import UserError
from runner.planning.compose import compose_values
from runner.data.sources import open_source
from runner.checkpoints.finding import find_checkpoint
from runner.planning.plan import resolve
from pathlib import Path
from runner.core import hub

hub.TIMEOUT_SECONDS = 2
config = resolve(compose_values(sys.argv[1:]), [], Path.cwd())
try:
    open_source(config.data) if config.data.id else find_checkpoint(config.model)
except UserError as error:
    print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        gated = "gated" in self.path
        self.send_response(403 if gated else 404)
        self.send_header("X-Error-Code", "GatedRepo" if gated else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def fetch(override, port, home):
    settings = {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HOME": str(home),
        "HF_HUB_OFFLINE": "0",
    }
    command = [sys.executable, "-c", FETCH, override]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("model.id=some/gated", "it is gated"),
        ("model.id=some/typo", "Check the spelling"),
        ("data.id=some/typo", "Check the spelling"),
    ],
)
def test_a_refusal_is_told_by_its_cause(override, cause, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        message = fetch(override, server.server_port, tmp_path)
        server.shutdown()
    assert cause in message
    assert "=FOLDER" in message


@pytest.mark.parametrize(("override", "hangs"), [("model=bert", True), ("data=sst2", False)])
def test_an_unreachable_hub_is_an_error_and_not_a_fallback(override, hangs, tmp_path):
    with socket.socket() as hub:
        hub.bind(("127.0.0.1", 0))
        if hangs:
            hub.listen()
        assert "cannot be reached" in fetch(override, hub.getsockname()[1], tmp_path)

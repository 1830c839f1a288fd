"""Runs the application on a socket until SIGTERM or Ctrl-C."""

import ipaddress
import signal
import socket

import uvicorn
from fastapi import FastAPI

from runner.core.errors import UserError
from runner.core.terminal import printable
from runner.serve.model import ServedModel
from runner.serve.settings import KEY_VARIABLE

IDLE_SECONDS = 75  # longer than the 60 after which most proxies drop an idle connection


def bind(host: str, port: int) -> socket.socket:
    """Comes before the model is loaded, so that a port that is taken is named at once."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "that is not a host's name"
        raise UserError(
            f"Cannot listen on port {port} of {host!r}: {reason}. Choose another --port or --host."
        ) from error
    return bound


def listen(app: FastAPI, bound: socket.socket, model: ServedModel, *, has_key: bool) -> None:
    """Returns once the requests that were in flight at the signal are answered."""
    # An access log would hold whatever a client puts into an address.
    config = uvicorn.Config(
        app, access_log=False, log_level="warning", ws="none", timeout_keep_alive=IDLE_SECONDS
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again after it has finished, which would make that an error.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    bound.listen(config.backlog)
    host, port = bound.getsockname()[:2]
    for note in model.notes:
        print(printable(note))
    if not (has_key or ipaddress.ip_address(host).is_loopback):
        print(f"Anyone who reaches this port can use the model. {KEY_VARIABLE} sets a key.")
    address = f"[{host}]" if ":" in host else host
    print(printable(f"Serving {model.name} at http://{address}:{port}"), flush=True)
    server.run([bound])

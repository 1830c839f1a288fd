"""A server's process on loopback, and clients that take little of its two cores."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil

HOST = "127.0.0.1"
STARTUP_SECONDS = 180


@dataclass(frozen=True)
class Server:
    process: psutil.Process
    port: int
    ready_seconds: float

    @property
    def address(self) -> str:
        return f"http://{HOST}:{self.port}"

    def resident_mb(self) -> float:
        family = [self.process, *self.process.children(recursive=True)]
        return sum(member.memory_info().rss for member in family) / 1e6


@contextmanager
def started(command: Sequence[object], **options: Any) -> Iterator[Server]:
    """Yields the server once its /health answers."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    start = time.monotonic()
    arguments = [*map(str, command), "--port", str(port)]
    process = psutil.Popen(arguments, stdout=subprocess.DEVNULL, **options)
    try:
        _wait_for(port, process)
        yield Server(process, port, time.monotonic() - start)
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                member.terminate()
        process.wait()


def mlflow_server(model: object, **variables: str) -> AbstractContextManager[Server]:
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["mlflow", "models", "serve", "-m", model, "--env-manager", "local"]
    environment = os.environ | {"PATH": programs} | variables
    return started(command, env=environment, stderr=subprocess.DEVNULL)


def _wait_for(port: int, process: psutil.Popen) -> None:
    deadline = time.monotonic() + STARTUP_SECONDS
    with httpx.Client(trust_env=False) as client:
        while time.monotonic() < deadline and process.poll() is None:
            with suppress(httpx.HTTPError):
                client.get(f"http://{HOST}:{port}/health").raise_for_status()
                return
            time.sleep(0.05)
    raise SystemExit("The server did not start.")


def request(route: str, body: Any) -> bytes:
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {route} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content


async def read_answer(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    length = int(head.partition(b"content-length:")[2].split()[0])
    return int(head.split()[1]), await reader.readexactly(length)


def seconds_for(server: Server, requests: Sequence[bytes], clients: int) -> float:
    """Each client keeps its connection, and sends its next request once it has an answer."""
    waiting = iter(requests)

    async def client() -> None:
        reader, writer = await asyncio.open_connection(HOST, server.port)
        for sent in waiting:
            writer.write(sent)
            status, body = await read_answer(reader)
            if status != httpx.codes.OK:
                raise SystemExit(f"The server answered {status}: {body!r}")
        writer.close()

    async def all_clients() -> float:
        start = time.perf_counter()
        await asyncio.gather(*(client() for _ in range(clients)))
        return time.perf_counter() - start

    return asyncio.run(all_clients())

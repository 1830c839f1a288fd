"""Decides whether a request is read at all: by its key, its size and the room in the queue."""

import asyncio
import hmac
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from fastapi import HTTPException, Request

from runner.serve.model import TooLargeError
from runner.serve.settings import KEY_VARIABLE, Limits


class Admission:
    """Lives on the event loop, so its count needs no lock."""

    def __init__(self, limits: Limits, key: str | None) -> None:
        self._limits, self._key = limits, key
        self._in_flight = 0

    def check_key(self, request: Request) -> None:
        if not self._key:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        # Starlette decodes a header's bytes as Latin-1.
        is_right = hmac.compare_digest(given.strip().encode("latin-1"), self._key.encode())
        if not (is_right and scheme.lower() == "bearer"):
            raise HTTPException(
                HTTPStatus.UNAUTHORIZED,
                f"Send the server's {KEY_VARIABLE} in the header Authorization: Bearer KEY.",
                {"WWW-Authenticate": "Bearer"},
            )

    @contextmanager
    def place_in_queue(self) -> Iterator[None]:
        if self._in_flight >= self._limits.requests:
            raise HTTPException(
                HTTPStatus.TOO_MANY_REQUESTS,
                f"The server has its limit of {self._limits.requests} requests. Try again shortly.",
                {"Retry-After": "1"},
            )
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1

    async def read_body(self, request: Request) -> bytes:
        self._check_bytes(int(request.headers.get("content-length", 0)))
        body, seconds = bytearray(), self._limits.upload_seconds
        try:
            async with asyncio.timeout(seconds):
                async for part in request.stream():
                    body += part
                    self._check_bytes(len(body))  # a chunked request states no length
        except TimeoutError:
            raise HTTPException(
                HTTPStatus.REQUEST_TIMEOUT,
                f"The request did not arrive within {seconds:g} seconds. Send it again.",
                {"Connection": "close"},
            ) from None
        return bytes(body)

    def check_rows(self, count: int) -> None:
        if count > self._limits.rows:
            raise TooLargeError(
                f"The request has {count:,} rows, and the limit is {self._limits.rows:,}. Split "
                "it, or raise the server's --max-rows."
            )

    def _check_bytes(self, count: int) -> None:
        if count > self._limits.bytes:
            raise TooLargeError(
                f"The request is over the limit of {self._limits.bytes:,} bytes. Split it, or "
                "raise the server's --max-bytes."
            )

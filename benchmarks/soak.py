"""Mixed requests to an embedder's server, of which each good answer is checked."""

import asyncio
import base64
import json
import random
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from http_load import HOST, Server, read_answer, request
from workspace import Figures

CLIENTS, MEMORY_READINGS = 16, 10
# Of each hundred requests.
KINDS = {"text": 55, "openai": 20, "batch": 5, "malformed": 10, "oversized": 2, "hang up": 8}
MOST_BATCH_ROWS = 32
MALFORMED = (b"{", b"\xff\xfe", b'{"inputs": []}', b'{"inputs": [1, {}]}', b"[" * 999, b"")
OVERSIZED = (b" " * 2_100_000, {"inputs": ["a"] * 3000})


class Soak:
    """`vectors` are those of `runner.Predictor` for `texts`."""

    def __init__(self, server: Server, texts: Sequence[str], vectors: np.ndarray) -> None:
        self._server, self._texts = server, texts
        self._directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        self._generator = random.Random(0)
        self._statuses = Counter[str]()
        self._memory: list[int] = []
        self._failures = self._wrong_rows = 0

    def run(self, count: int) -> Figures:
        async def all_clients() -> None:
            kinds = self._kinds(count)
            await asyncio.gather(*(self._client(kinds) for _ in range(CLIENTS)))

        asyncio.run(all_clients())
        return {
            "requests": count,
            "statuses": dict(sorted(self._statuses.items())),
            "failures": self._failures,
            "wrong_rows": self._wrong_rows,
            "resident_mb": self._memory,
        }

    def _kinds(self, count: int) -> Iterator[str]:
        drawn = self._generator.choices(list(KINDS), list(KINDS.values()), k=count)
        for number, kind in enumerate(drawn, 1):
            if number % (count // MEMORY_READINGS) == 0:
                self._memory.append(round(self._server.resident_mb()))
            yield kind

    async def _client(self, kinds: Iterator[str]) -> None:
        reader, writer = await asyncio.open_connection(HOST, self._server.port)
        for kind in kinds:
            size = self._generator.randint(2, MOST_BATCH_ROWS) if kind == "batch" else 1
            rows = self._generator.sample(range(len(self._texts)), size)
            writer.write(self._request(kind, [self._texts[row] for row in rows]))
            if kind == "hang up":
                self._statuses[kind] += 1
                writer.close()
                reader, writer = await asyncio.open_connection(HOST, self._server.port)
                continue
            status, body = await read_answer(reader)
            self._statuses[f"{kind}: {status}"] += 1
            self._failures += status >= 500
            if status == 200:
                self._check(rows, json.loads(body))
        writer.close()

    def _request(self, kind: str, texts: list[str]) -> bytes:
        if kind == "openai":
            return request("/v1/embeddings", {"input": texts, "encoding_format": "base64"})
        if kind in ("malformed", "oversized"):
            bodies = MALFORMED if kind == "malformed" else OVERSIZED
            return request("/embed", self._generator.choice(bodies))
        whole = request("/embed", {"inputs": texts})
        leaves_while_sending = kind == "hang up" and self._generator.random() < 0.5
        return whole[:-5] if leaves_while_sending else whole

    def _check(self, rows: list[int], answer: list | dict) -> None:
        """Each vector must be nearer to its own text's than to any other's."""
        if isinstance(answer, dict):
            encoded = (base64.b64decode(row["embedding"]) for row in answer["data"])
            answer = [np.frombuffer(vector, "<f4") for vector in encoded]
        nearest = np.einsum("ij,kj->ik", np.float32(answer), self._directions).argmax(1)
        self._wrong_rows += int(np.sum(nearest != rows))

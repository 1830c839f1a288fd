"""Bad requests, a full queue and clients that leave get quick answers, and harm no other client."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import on_a_thread, open_served

from runner.runtime.few_shapes import COARSE, FINE
from runner.serve.batcher import Batcher

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("text"), inner),
    max_leaves=5,
)
KEYS = ("input", "texts", "query", "truncate", "dimensions", "parameters", "prompt_name")
BODIES = st.fixed_dictionaries({"inputs": JSON}, optional=dict.fromkeys(KEYS, JSON))


@pytest.fixture(scope="session")
def embedder(delivered):
    return open_served(delivered("embedder")[0])


def half_a_request(client):
    connection = socket.create_connection((client.base_url.host, client.base_url.port))
    connection.sendall(b'POST /embed HTTP/1.1\r\nHost: a\r\nContent-Length: 50\r\n\r\n{"inputs"')
    return connection


def test_each_mistake_gets_its_status_and_its_cause(embedder):
    long_text = " ".join(["good"] * 600)
    mistakes = [
        ("/embed", b"{", 422, "Invalid JSON"),
        ("/embed", b"\xff", 422, "Invalid JSON"),
        ("/embed", b'{"inputs": "\\ud800"}', 422, "Invalid JSON"),
        ("/embed", b"[" * 4000, 422, "Invalid JSON"),
        ("/embed", {"input": "a"}, 422, "with inputs"),
        ("/embed", {"inputs": []}, 422, "at least 1"),
        ("/embed", {"inputs": ["a", None]}, 422, "inputs.1"),
        ("/embed", {"inputs": "a", "prompt_name": "passage"}, 422, "'query'"),
        ("/embed", {"inputs": "a", "dimensions": 999}, 422, "vectors have"),
        ("/embed", {"inputs": "a", "truncation_direction": "Left"}, 422, "'right'"),
        ("/embed", {"inputs": ["a", long_text], "truncate": False}, 413, "Input 1 has more"),
        ("/embed", {"inputs": ["a"] * 6}, 413, "--max-rows"),
        ("/embed", {"inputs": "a" * 5000}, 413, "--max-bytes"),
        ("/embed", iter([b" " * 3000] * 2), 413, "--max-bytes"),
        ("/rerank", {"query": "a", "texts": ["a"]}, 424, "answers at /embed"),
        ("/invocations", {"inputs": "a"}, 404, "/v1/embeddings"),
    ]
    with on_a_thread(embedder, bytes=5000, rows=5) as client:
        for route, body, status, cause in mistakes:
            answer = client.post(route, content=json.dumps(body) if type(body) is dict else body)
            assert (answer.status_code, cause in answer.json()["error"]) == (status, True), cause
        fitting = {"inputs": ["a"] * 5, "truncate": False, "truncation_direction": "Right"}
        assert len(client.post("/embed", json=fitting).json()) == 5
        assert client.post("/embed", content=json.dumps(fitting).encode("utf-8-sig")).is_success


@pytest.mark.parametrize("kind", ["embedder", "classifier", "reranker", "tagger", "reader", "vit"])
def test_no_body_makes_the_server_fail(delivered, kind):
    routes = {"embedder": ["/embed", "/v1/embeddings"], "reranker": ["/rerank", "/predict"]}
    with on_a_thread(open_served(delivered(kind)[0])) as client:

        @settings(max_examples=60, deadline=None, derandomize=True, database=None)
        @given(BODIES | st.fixed_dictionaries({"inputs": JSON}))
        def post(body):
            for route in routes.get(kind, ["/predict"]):
                assert client.post(route, content=json.dumps(body)).status_code in (200, 413, 422)

        post()


def test_only_health_needs_no_key(embedder):
    with on_a_thread(embedder, key="clé") as client:
        assert client.get("/health").status_code == 200
        for header in (b"", b"Bearer", b"Bearer cl", "Basic clé".encode(), b"Bearer \xff"):
            headers = {"Authorization": header}
            assert client.get("/info", headers=headers).status_code == 401
            assert client.post("/embed", json={"inputs": "a"}, headers=headers).status_code == 401
        assert client.get("/info", headers={"Authorization": "bearer clé".encode()}).is_success


def test_a_full_queue_refuses_at_once_and_then_recovers(embedder, monkeypatch):
    may_run, run = threading.Event(), embedder.run
    monkeypatch.setattr(embedder, "run", lambda rows: may_run.wait(60) and run(rows))
    with on_a_thread(embedder, requests=2) as client, ThreadPoolExecutor(3) as pool:
        sent = [pool.submit(client.post, "/embed", json={"inputs": "a"}) for _ in range(3)]
        first = next(as_completed(sent)).result()
        assert client.get("/health").is_success
        may_run.set()
        assert (first.json()["error_type"], first.headers["Retry-After"]) == ("Overloaded", "1")
        assert sorted(one.result().status_code for one in sent) == [200, 200, 429]
        assert client.post("/embed", json={"inputs": "a"}).is_success


def test_a_client_that_stalls_or_leaves_gives_its_place_up(embedder, caplog):
    with on_a_thread(embedder, requests=1, upload_seconds=0.2) as client:
        half_a_request(client).close()
        client.get("/health")
        with half_a_request(client) as stalled:
            assert b" 408 " in stalled.recv(100)
        assert client.post("/embed", json={"inputs": "a"}).is_success
    assert "ERROR" not in caplog.text


def test_a_failure_is_logged_without_the_row(embedder, monkeypatch, caplog):
    monkeypatch.setattr(embedder, "run", lambda rows: {}[rows[0]])
    text = "my " + "diagnosis"
    with on_a_thread(embedder) as client:
        answer = client.post("/embed", json={"inputs": text})
    assert answer.status_code == 500
    assert "KeyError" in caplog.text
    assert text not in caplog.text + answer.text


def test_waiting_requests_run_together_and_a_bad_one_fails_alone():
    calls, has_started, may_end = [], threading.Event(), threading.Event()

    def invert(rows):
        calls.append(list(rows))
        has_started.set()
        may_end.wait(60)
        return [1 / row for row in rows]

    async def ask():
        batcher = Batcher(invert)
        batcher.start()
        first = asyncio.create_task(batcher.results([1]))
        await asyncio.to_thread(has_started.wait)
        later = [asyncio.create_task(batcher.results(rows)) for rows in ([2, 4], [0], [5])]
        await asyncio.sleep(0)
        may_end.set()
        answers = await asyncio.gather(first, *later, return_exceptions=True)
        batcher.stop()
        return answers

    first, second, failed, last = asyncio.run(ask())
    assert calls[:2] == [[1], [2, 4, 0, 5]]
    assert (first, second, type(failed), last) == ([1], [0.5, 0.25], ZeroDivisionError, [0.2])


@given(st.lists(st.integers(1, 600), min_size=1, max_size=80), st.sampled_from([COARSE, FINE]))
def test_each_row_is_in_one_batch_of_a_usual_shape(lengths, shapes):
    batches = shapes.group_rows(lengths)
    assert sorted(row for batch in batches for row in batch) == list(range(len(lengths)))
    for batch in batches:
        longest = max(lengths[row] for row in batch)
        length = shapes.padded_length(len(batch), longest)
        assert length >= longest
        assert len(batch) == 1 or len(batch) * length in shapes.call_tokens


def test_rows_of_like_length_share_a_batch():
    assert sorted(map(sorted, FINE.group_rows([9, 200, 12, 10, 11]))) == [[0, 2, 3, 4], [1]]

"""`runner.serve`, from bundles in a new environment, beside the predictor and MLflow's server."""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import texts
from http_load import Server, mlflow_server, request, seconds_for, started
from numpy.linalg import norm
from published import MULTILINGUAL, UNTIMED
from soak import Soak
from workspace import DATA, Figures, Workspace

from runner import Predictor
from runner.data.batching import chunks

ROUNDS, CLIENTS, SOAK_REQUESTS = 5, 16, 50_000
SENTENCES_IN_A_REQUEST, DOCUMENTS = 8, 256
SINGLE_ROWS, SOAK_TEXTS, LONG_TEXTS, LONGEST_TEXT = 300, 300, 30, 150


def measure(work: Workspace) -> Figures:
    lines = texts.as_lines(work.folder, texts.sst2("train")[:1500])
    int8 = ("model.task=text_embedding", f"data.path={lines}", "algorithm=quantization", UNTIMED)
    job = work.job("embedder", "model=custom", f"model.id={MULTILINGUAL}", *int8)
    work.job("english", "model=minilm", *int8)
    classifier = ("model=minilm", "model.task=text_classification")
    data = (f"data.path={DATA / 'banking77'}", "data.label_column=category")
    logged = ("algorithm=cascade_int8", "tracking.log_model=true", UNTIMED)
    work.job("cascade", *classifier, *data, *logged)

    environment = work.folder / "environment"
    commands = {
        name: _bundle(work, name, environment) for name in ("embedder", "english", "cascade")
    }
    files = (file for file in environment.rglob("*") if not file.is_symlink())
    figures = {
        "environment_mb": round(sum(file.stat().st_size for file in files) / 1e6),
        "size_mb": job["size_mb"],
    }
    with started(commands["embedder"], env=_clean_variables()) as server:
        figures["embedder"] = _embedder(work, "embedder", server)
        figures["embedder"]["soak"] = _soak(server, Predictor.load(work.model("embedder")))
        figures["embedder"]["peak_mb"] = _peak_mb(server)
    with started(commands["english"], env=_clean_variables()) as server:
        figures["english"] = _embedder(work, "english", server) | {"peak_mb": _peak_mb(server)}
    with started(commands["cascade"], env=_clean_variables()) as server:
        figures["cascade"] = _cascade(work, server)
    return figures


def _clean_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def _bundle(work: Workspace, name: str, environment: Path) -> list[Path]:
    """Returns the command that serves the job's model from that virtual environment."""
    folder, python = work.folder / f"{name}-bundle", environment / "bin/python"
    shutil.rmtree(folder, ignore_errors=True)
    run = partial(subprocess.run, check=True)
    run([sys.executable, "-m", "runner.serve", work.model(name), "--bundle", folder])
    if not environment.exists():
        run([sys.executable, "-m", "venv", environment])
    install = ["-m", "pip", "install", "-q", "-r", folder / "requirements.txt"]
    run([python, *install], env=_clean_variables())
    return [python, folder / "serve.py"]


def _embedder(work: Workspace, name: str, server: Server) -> Figures:
    from huggingface_hub import InferenceClient
    from openai import OpenAI

    rows, predictor = texts.sst2("validation"), Predictor.load(work.model(name))
    expected = np.array([row["prediction"] for row in _written(work, name, rows)])
    answer = OpenAI(base_url=f"{server.address}/v1", api_key="-").embeddings.create(
        input=rows, model="embedder"
    )
    client = InferenceClient(server.address, token="-")
    singly = np.concatenate([client.feature_extraction(row) for row in rows])
    found = np.stack([[row.embedding for row in answer.data], singly])
    cosines = (found * expected).sum(-1) / norm(found, axis=-1) / norm(expected, axis=-1)
    is_equal = np.isclose(found, expected, rtol=0, atol=1e-5).all(-1)

    rates = {
        "sentence": _rates(server, predictor, rows, 1),
        "sentences": _rates(server, predictor, rows, SENTENCES_IN_A_REQUEST),
        "document": _rates(server, predictor, texts.cranfield("corpus")[:DOCUMENTS], 1),
    }
    return {
        "ready_seconds": round(server.ready_seconds, 1),
        "equal_share": round(float(is_equal.mean()), 3),
        "least_cosine": round(float(cosines.min()), 5),
        "one_client_ms": _one_client(server, predictor, rows, _for_vectors(rows, 1)),
        "rows_a_second": rates,
    }


def _for_vectors(rows: Sequence[str], size: int) -> list[bytes]:
    """Returns OpenAI's requests, with `size` texts in each."""
    bodies = ({"input": part, "encoding_format": "base64"} for part in chunks(rows, size))
    return [request("/v1/embeddings", body) for body in bodies]


def _rates(server: Server, predictor: Predictor, rows: Sequence[str], size: int) -> Figures:
    times = _in_turns(
        {
            "predictor": partial(_seconds, predictor.predict, [rows]),
            "server": partial(seconds_for, server, _for_vectors(rows, size), CLIENTS),
        }
    )
    return {who: round(len(rows) / seconds) for who, seconds in times.items()}


def _cascade(work: Workspace, server: Server) -> Figures:
    from huggingface_hub import InferenceClient

    rows = [text for (text,) in texts.columns("banking77", "text")]
    random.Random(0).shuffle(rows)
    client = InferenceClient(server.address, token="-")
    pairs = zip(rows, _written(work, "cascade", rows), strict=True)
    compared = [(client.text_classification(row)[0], written) for row, written in pairs]
    differences = [abs(best.score - row["score"]) for best, row in compared]
    sent = [request("/", {"inputs": row, "parameters": {"top_k": 1}}) for row in rows]
    to_mlflow = [request("/invocations", {"inputs": [row]}) for row in rows]
    logged = next((work.folder / "outputs").rglob("MLmodel")).parent
    store = f"sqlite:///{work.folder / 'outputs/mlflow.db'}"
    with mlflow_server(logged, MLFLOW_TRACKING_URI=store) as mlflow:
        rates = _in_turns(
            {
                "mlflow": partial(seconds_for, mlflow, to_mlflow, CLIENTS),
                "server": partial(seconds_for, server, sent, CLIENTS),
            }
        )
    return {
        "rows": len(rows),
        "other_labels": sum(best.label != row["prediction"] for best, row in compared),
        "largest_difference": round(max(differences), 4),
        "equal_share": round(statistics.fmean(gap < 1e-5 for gap in differences), 3),
        "one_client_ms": _one_client(server, Predictor.load(work.model("cascade")), rows, sent),
        "requests_a_second": {name: round(len(rows) / seconds) for name, seconds in rates.items()},
    }


def _written(work: Workspace, name: str, rows: Sequence[str]) -> list[dict]:
    """Returns what `runner.predict` writes for these texts."""
    source, output = work.folder / "rows.jsonl", work.folder / "predictions.jsonl"
    source.write_text("".join(json.dumps({"text": row}) + "\n" for row in rows))
    command = [sys.executable, "-m", "runner.predict", work.model(name), source, "-o", output]
    subprocess.run(command, check=True)
    return list(map(json.loads, output.read_text().splitlines()))


def _one_client(
    server: Server, predictor: Predictor, rows: Sequence[str], sent: Sequence[bytes]
) -> Figures:
    times = _in_turns(
        {
            "predictor": partial(_seconds, predictor.predict, [[r] for r in rows[:SINGLE_ROWS]]),
            "server": partial(seconds_for, server, sent[:SINGLE_ROWS], 1),
        }
    )
    return {name: round(1000 * seconds / SINGLE_ROWS, 2) for name, seconds in times.items()}


def _soak(server: Server, predictor: Predictor) -> Figures:
    sentences = texts.sst2("validation")
    generator, words = random.Random(0), " ".join(sentences).split()
    lengths = range(LONGEST_TEXT, 0, -LONGEST_TEXT // LONG_TEXTS)
    long_texts = [" ".join(generator.choices(words, k=length)) for length in lengths]
    rows = [*sentences[: SOAK_TEXTS - LONG_TEXTS], *long_texts]
    vectors = np.float32([answer["prediction"] for answer in predictor.predict(rows)])
    return Soak(server, rows, vectors).run(SOAK_REQUESTS)


def _peak_mb(server: Server) -> int:
    """Linux keeps the most that a process has had resident."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return round(int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)


def _seconds(function: Callable[[list], object], arguments: Sequence[list]) -> float:
    start = time.perf_counter()
    for argument in arguments:
        function(argument)
    return time.perf_counter() - start


def _in_turns(timings: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Returns each one's median seconds. The first round is not counted."""
    rounds = [{name: timing() for name, timing in timings.items()} for _ in range(ROUNDS + 1)]
    return {name: statistics.median(times[name] for times in rounds[1:]) for name in timings}

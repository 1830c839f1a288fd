"""The peak memory of MLflow's server, and of reading a large table."""

import os
import random
import resource
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import httpx
import psutil

REQUESTS, LONGEST_ROW, BATCH_EVERY, BATCH_SIZE = 600, 110, 20, 32
STARTUP_SECONDS = 180
WORDS = "the film is a long and rather fine story of two dull people who never meet"


def of_mlflow_server(store: str, model: str, words: Sequence[str]) -> int:
    """Returns the megabytes resident in all the server's processes, under rows of every length."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"MLFLOW_TRACKING_URI": store, "PATH": programs}
    command = [
        "mlflow",
        "models",
        "serve",
        "-m",
        model,
        "--env-manager",
        "local",
        "--port",
        str(port),
    ]
    server = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    generator, peak = random.Random(0), 0
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False
        ) as client:
            _wait_for(client)
            for number in range(REQUESTS):
                length = generator.randint(1, LONGEST_ROW)
                count = 1 if number % BATCH_EVERY else BATCH_SIZE
                rows = [" ".join(generator.choices(words, k=length)) for _ in range(count)]
                client.post("/invocations", json={"inputs": rows}).raise_for_status()
                family = [server, *server.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
    finally:
        for member in [*server.children(recursive=True), server]:
            member.terminate()
    return round(peak / 1e6)


def _wait_for(client: httpx.Client) -> None:
    for _ in range(STARTUP_SECONDS):
        try:
            client.get("/ping").raise_for_status()
            return
        except httpx.HTTPError:
            time.sleep(1)
    raise SystemExit("MLflow's server did not start.")


def of_reading(folder: Path, count: int) -> int:
    """Returns the megabytes of a process that reads, checks and tokenizes `count` rows of CSV."""
    generator, file = random.Random(0), folder / "rows.csv"
    with file.open("w") as stream:
        stream.write("text,label\n")
        for number in range(count):
            stream.write(
                f"{' '.join(generator.choices(WORDS.split(), k=19))} {number},{number % 2}\n"
            )
    done = subprocess.run(
        [sys.executable, __file__, file], capture_output=True, text=True, check=True
    )
    file.unlink()
    return int(done.stdout.split()[-1])


def _read(file: str) -> None:
    from runner.planning.compose import compose_values
    from runner.planning.plan import resolve
    from runner.sweep.search.quiet_job import open_quietly

    config = resolve(compose_values(["model=distilbert", f"data.path={file}"]), [], Path.cwd())
    print(len(open_quietly(config, Path(file).parent).model.train_examples))
    print(round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6))


if __name__ == "__main__":
    _read(sys.argv[1])

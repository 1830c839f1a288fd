"""The peak memory of MLflow's server, and of reading a large table."""

import random
import resource
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import httpx
from http_load import mlflow_server

REQUESTS, LONGEST_ROW, BATCH_EVERY, BATCH_SIZE = 600, 110, 20, 32
WORDS = "the film is a long and rather fine story of two dull people who never meet"


def of_mlflow_server(store: str, model: str, words: Sequence[str]) -> int:
    """Returns the megabytes resident in all the server's processes, under rows of every length."""
    generator, peak = random.Random(0), 0.0
    with (
        mlflow_server(model, MLFLOW_TRACKING_URI=store) as server,
        httpx.Client(base_url=server.address, timeout=60, trust_env=False) as client,
    ):
        for number in range(REQUESTS):
            length = generator.randint(1, LONGEST_ROW)
            count = 1 if number % BATCH_EVERY else BATCH_SIZE
            rows = [" ".join(generator.choices(words, k=length)) for _ in range(count)]
            client.post("/invocations", json={"inputs": rows}).raise_for_status()
            peak = max(peak, server.resident_mb())
    return round(peak)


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

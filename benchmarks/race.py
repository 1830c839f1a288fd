"""How long we and a peer take to do the same work, in alternation, each from a cold cache.

Usage: race.py int8|weights DATA [ROUNDS]. Models are downloaded before the clock starts.
"""

import itertools
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from common import HERE, print_hardware, ratios, spread, timed
from huggingface_hub import snapshot_download

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
RATIOS, AWQ, SAMPLES, WINDOWS = ("0.6", "0.7", "0.8", "0.9"), ("false", "true"), 32, 4


def ours(output: Path, metric: str, *arguments: str) -> float:
    job = (*arguments, "benchmark.enabled=false", f"output_dir={output}")
    seconds, _ = timed(sys.executable, "-m", "runner", *job)
    for file in sorted(output.glob("[rs]*/**/result.json")):
        metrics = json.loads(file.read_bytes())["metrics"]
        phases = {
            key[5:]: round(value, 1) for key, value in metrics.items() if key.startswith("time/")
        }
        print(f"  ours: {metric} {metrics[metric]:.4f}, seconds {phases}")
    return seconds


def peer(script: str, *arguments: object) -> float:
    seconds, printed = timed(sys.executable, HERE / "peers" / script, *arguments)
    print(f"  peer: {printed.splitlines()[-1]}, {seconds:.1f} s", flush=True)
    return seconds


def our_int8(data: Path, output: Path) -> float:
    return ours(
        output, "accuracy", "model=distilbert", "algorithm=quantization", f"data.path={data}"
    )


def peers_int8(data: Path, output: Path) -> float:
    return peer("int8.py", DISTILBERT, data, output)


def our_weights(data: Path, output: Path) -> float:
    return ours(
        *(output, "perplexity", "-m", "model=smollm2", "algorithm=int4_weights"),
        *(f"algorithm.ratio={','.join(RATIOS)}", f"algorithm.awq={','.join(AWQ)}"),
        *(f"data.path={data}", f"calibration.samples={SAMPLES}", f"data.max_eval={WINDOWS}"),
        "similarity.enabled=false",
    )


def peers_weights(data: Path, output: Path) -> float:
    grid = itertools.product(RATIOS, AWQ)
    return sum(peer("weights.py", SMOLLM2, data, output, *one, SAMPLES, WINDOWS) for one in grid)


def from_cold(work: Callable[[Path, Path], float], data: Path) -> float:
    with tempfile.TemporaryDirectory() as output:
        return work(data, Path(output))


def main(name: str, data: str, rounds: str = "3") -> None:
    races = {
        "int8": (DISTILBERT, our_int8, peers_int8),
        "weights": (SMOLLM2, our_weights, peers_weights),
    }
    model, *sides = races[name]
    snapshot_download(
        model, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns="*/*"
    )
    times = [[from_cold(side, Path(data).resolve()) for side in sides] for _ in range(int(rounds))]
    our_times, peers_times = zip(*times, strict=True)
    print_hardware()
    print(f"Ours: {spread(our_times, 1)} s. The peer: {spread(peers_times, 1)} s.")
    print(f"Our time over the peer's: {ratios(our_times, peers_times)}")


if __name__ == "__main__":
    main(*sys.argv[1:])

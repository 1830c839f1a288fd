"""Scores saved classifiers and times them in alternation, at 128 tokens and on real rows.

Usage: frontier.py TABLE PLOT NAME=FOLDER..., where TABLE is a TSV of text and label. The first
two folders are the f32 baseline and the plain int8 that the others are compared with, such as
peers/int8.py leaves them. The models must share a vocabulary.
"""

import random
import statistics
import sys
from pathlib import Path

import numpy as np
from common import print_hardware, ratios, spread
from matplotlib.figure import Figure
from transformers import AutoTokenizer

from runner.config import RuntimeConfig
from runner.core.events import Reporter
from runner.measure.graph import size_mb
from runner.measure.latency import median_latencies_ms
from runner.runtime.openvino import EXACT, Runtime, read_ir
from runner.runtime.padding import LONGEST, MIN_LENGTH, pad_single_rows
from runner.runtime.static_shapes import STEP, StaticRuntime

ROUNDS, TOKENS, REAL_ROWS = 5, 128, 32
DEPLOYED = RuntimeConfig(precision="auto", threads=None)


def main(table: str, plot: str, *named: str) -> None:
    folders = {name: Path(folder) for name, _, folder in (one.partition("=") for one in named)}
    f32, peer, *ours = folders
    runtimes = {
        name: Runtime(read_ir(folder), EXACT if name == f32 else DEPLOYED)
        for name, folder in folders.items()
    }
    tokenizer = AutoTokenizer.from_pretrained(folders[f32])
    texts, labels = zip(
        *(line.split("\t") for line in Path(table).read_text("utf-8").splitlines()[1:]), strict=True
    )
    rows = [dict(tokenizer(text, return_tensors="np")) for text in texts]
    by_length = sorted(rows, key=lambda row: row["input_ids"].size)
    real = [by_length[int((n + 0.5) * len(rows) / REAL_ROWS)] for n in range(REAL_ROWS)]
    random.Random(0).shuffle(real)  # as requests come
    long_row = tokenizer(
        " ".join(texts[:50]), truncation=True, max_length=TOKENS, return_tensors="np"
    )
    treated = other_shapes({name: folders[name] for name in (peer, ours[0])}, real)
    latencies = {
        f"{TOKENS} tokens": time_in_rounds(runtimes, [dict(long_row)] * 8),
        "real rows": time_in_rounds(runtimes | treated, real),
    }

    print_hardware()
    accuracies = {}
    for name, runtime in runtimes.items():
        predicted = [str(runtime.logits(row).argmax()) for row in rows]
        accuracies[name] = float(np.mean(np.array(predicted) == labels))
        print(f"{name}: accuracy {accuracies[name]:.4f}, {size_mb(folders[name]):.1f} MB")
    for workload, times in latencies.items():
        print(workload)
        for name, own in times.items():
            against = (f"{ratios(times[other], own)} x {other}" for other in (f32, peer))
            print(f"  {name}: {spread(own)} ms, {', '.join(against)}")
    times, static = latencies["real rows"], f"{ours[0]}, static"
    for other in (ours[0], f"{peer}, static"):
        print(f"{static}: {ratios(times[other], times[static])} x {other}")
    if padded := times.get(f"{peer}, padded"):
        print(f"{ours[0]}: {ratios(padded, times[ours[0]])} x {peer}, padded")
    draw(accuracies, latencies, (f32, peer)).savefig(plot, dpi=110)


def other_shapes(folders: dict[str, Path], rows: list[dict]) -> dict[str, Runtime]:
    """Gives the peer and our first model static shapes, and the peer any padding that ours has."""
    peer, ours = folders
    sizes = {row["input_ids"].size for row in rows}
    lengths = {size + -size % STEP for size in sizes if size <= LONGEST}
    runtimes: dict[str, Runtime] = {}
    for name, folder in folders.items():
        runtimes[f"{name}, static"] = static = StaticRuntime(read_ir(folder), DEPLOYED)
        static.compile_for(sorted(lengths))
    for op in read_ir(folders[ours]).get_ops():
        if op.get_friendly_name() == MIN_LENGTH:
            pad_single_rows(ir := read_ir(folders[peer]), op.get_data().item())
            runtimes[f"{peer}, padded"] = Runtime(ir, DEPLOYED)
    return runtimes


def time_in_rounds(runtimes: dict[str, Runtime], batches: list[dict]) -> dict[str, list[float]]:
    silent, work = Reporter(lambda event: None), dict.fromkeys(runtimes, batches)
    rounds = [median_latencies_ms(runtimes, work, 0, silent) for _ in range(ROUNDS)]
    return {name: [one[name] for one in rounds] for name in runtimes}


def draw(
    accuracies: dict[str, float],
    latencies: dict[str, dict[str, list[float]]],
    peers: tuple[str, str],
) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    baseline = 100 * accuracies[peers[0]]
    shown = (baseline - 3, 100 * max(accuracies.values()) + 1)
    for axes, (workload, times) in zip(
        figure.subplots(1, 2, sharey=True), latencies.items(), strict=True
    ):
        for (name, accuracy), marker in zip(accuracies.items(), "sDo^v<>", strict=False):
            colour = "grey" if name in peers else "tab:blue"
            axes.plot(
                statistics.median(times[name]), 100 * accuracy, marker, color=colour, label=name
            )
        axes.axhline(baseline - 1, linestyle=":", color="grey", label="one point below f32")
        axes.set(xscale="log", xlabel=f"Latency on {workload} (ms)", ylim=shown)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:g}"[0] in "2357" else "")
    figure.axes[0].set_ylabel("Accuracy (%)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


if __name__ == "__main__":
    main(*sys.argv[1:])

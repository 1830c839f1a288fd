"""Times saved models against each other, in turns in one process."""

import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from workspace import Figures

from runner import Predictor
from runner.config import RuntimeConfig
from runner.core.events import Reporter
from runner.data.batching import chunks
from runner.measure.latency import mean_of_medians, timings_ms
from runner.plugins import Inputs
from runner.runtime.saved_model import SavedModel
from runner.stages.benchmark import spread_by_length

ROUNDS, SECONDS_A_ROUND = 7, 3
REFERENCE = "int8"  # the model that the others are compared with
DEFAULTS = RuntimeConfig(precision="auto", threads=None)
SILENT = Reporter(lambda event: None)
Workload = Callable[[Predictor], list[Inputs]]


def fixed_length(tokens: int) -> Workload:
    return lambda predictor: [predictor.synthetic_inputs(1, tokens, padded=False)] * 8


def real_rows(rows: Sequence[Any], reference: Path, count: int, batch_size: int = 1) -> Workload:
    """Takes `count` batches, spread evenly by the lengths that the reference model gives rows."""
    predictor = Predictor.load(reference)
    examples = [predictor.encode([predictor.read_row(row)])[0] for row in rows]
    batches = chunks(spread_by_length(examples, count, batch_size), batch_size)
    random.Random(0).shuffle(batches)  # as requests come

    def workload(own: Predictor) -> list[Inputs]:
        chosen = ([own.read_row(rows[number]) for number in batch] for batch in batches)
        return [own.collate(own.encode(batch)) for batch in chosen]

    return workload


def compare(folders: Mapping[str, Path], **workloads: Workload) -> dict[str, Figures]:
    """Returns, by model and workload, the mean time of a call and the speed against plain int8."""
    predictors = {name: Predictor.load(folder) for name, folder in folders.items()}
    engines = {name: predictors[name].open(SavedModel(folders[name]), DEFAULTS) for name in folders}
    figures: dict[str, Figures] = {name: {} for name in folders}
    for title, workload in workloads.items():
        batches = {name: workload(predictor) for name, predictor in predictors.items()}
        rounds, all_batches = [], range(len(batches[REFERENCE]))
        for _ in range(ROUNDS):
            timed = timings_ms(engines, batches, SECONDS_A_ROUND, SILENT, places=all_batches)
            rounds.append({name: mean_of_medians(passes) for name, passes in timed.items()})
        for name in folders:
            # Each round has its own ratio, so that the machine's drift cancels.
            ratios = [times[REFERENCE] / times[name] for times in rounds]
            figures[name][title] = {
                "ms": round(statistics.median(times[name] for times in rounds), 3),
                "speedup": round(statistics.median(ratios), 3),
                "least": round(min(ratios), 3),
                "most": round(max(ratios), 3),
            }
    return figures

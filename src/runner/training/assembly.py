"""Gives the algorithms that work on the exported model its rows, its outputs and the baseline's."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.core import digests, hardware
from runner.data.batching import join_batches
from runner.measure import engines
from runner.plugins import Assembly, Example, SetAside
from runner.runtime.openvino import EXACT
from runner.runtime.saved_model import SavedModel

if TYPE_CHECKING:
    from runner.job import Job

BATCH_SIZE = 64
PROBE_ROWS, PROBE_BATCH_SIZE = 12, 4


def new_assembly(job: "Job", folder: Path, aside: SetAside) -> Assembly:
    """`folder` holds the exported IR."""
    predictor, reporter = job.predictor, job.reporter
    source = job.latest("baseline_export", "convert", "compress")

    def baseline_logits(rows: Sequence[int]) -> np.ndarray:
        if job.task.target_source:  # the student is not meant to equal the baseline
            return model_logits([job.model.train_examples[row] for row in rows])
        engine = engines.open_baseline(job, engines.baseline_scoring_settings(job))
        examples = [job.baseline.train_examples[row] for row in rows]
        progress = (reporter, "Running the baseline")
        return job.baseline.predictor.logits(engine, examples, BATCH_SIZE, progress)

    def model_logits(examples: Sequence[Example]) -> np.ndarray:
        engine = predictor.open(SavedModel(folder), job.config.runtime)
        return predictor.logits(engine, examples, BATCH_SIZE, (reporter, "Running the teacher"))

    def exact_logits(examples: Sequence[Example]) -> np.ndarray:
        engine = predictor.open(SavedModel(folder), EXACT)
        # Every few rows make a batch, so that it has padding and a mix of all kinds of row.
        step = -(-len(examples) // PROBE_BATCH_SIZE)
        places = [range(first, len(examples), step) for first in range(step)]
        batches = [predictor.collate([examples[row] for row in rows]) for rows in places]
        found = (predictor.read_outputs(engine.infer(engine.adapt(one)), one) for one in batches)
        return join_batches(list(map(list, places)), found)

    def probe_rows(rows: Sequence[int]) -> list[Example]:
        examples = sorted((job.model.train_examples[row] for row in rows), key=lambda e: e.length)
        return examples[:: max(len(examples) // PROBE_ROWS, 1)]

    def stored(name: str, settings: Mapping[str, Any], write: Callable[[Path], None]) -> Path:
        shaped_by = {
            "models": [job.keys[stage] for stage in ("baseline_export", source)],
            "export": [job.config.export.model_dump(), digests.of_code(job.stage("export"))],
            "backend": digests.of_code(job.backend),
            "runtime": [job.config.runtime.model_dump(), hardware.cpu_identity()],
            "code": [digests.of_code(job.task), digests.of_code(new_assembly)],
            "settings": settings,
        }
        return job.stored(name, shaped_by, write)

    return Assembly(
        folder=folder,
        config=job.config,
        task_model=job.model,
        reporter=reporter,
        set_aside=aside,
        rounds_activations=job.plan.rounds_activations,
        network=lambda: job.load_network("baseline" if job.model is job.baseline else "train"),
        baseline_logits=baseline_logits,
        model_logits=model_logits,
        exact_logits=exact_logits,
        probe_rows=probe_rows,
        stored=stored,
    )

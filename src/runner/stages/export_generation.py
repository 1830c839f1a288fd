"""The export stage for a model that generates text."""

from pathlib import Path
from typing import cast

import numpy as np

from runner.job import Job
from runner.measure.parity import Gap
from runner.plugins import Inputs
from runner.runtime.openvino import Runtime
from runner.stages.export import Export
from runner.tasks.text_generation.decoding import logits_in_steps
from runner.tasks.text_generation.genai import add_converted_tokenizer
from runner.tasks.text_generation.predictor import LAST_POSITIONS, Generator


class ExportGeneration(Export):
    rewrites_tables = False  # the table of tokens may be the output layer too

    def further_gaps(
        self, job: Job, runtime: Runtime, probe: Inputs, expected: np.ndarray
    ) -> list[Gap]:
        """Checks that decoding through the KV cache gives what one pass over the row does."""
        stepwise = logits_in_steps(runtime, probe, LAST_POSITIONS)
        return [Gap.between([expected], [stepwise], job.plan.rounds_activations)]

    def add_files(self, job: Job, folder: Path) -> None:
        if job.backend.conversion.stateful:
            add_converted_tokenizer(job, cast(Generator, job.predictor), folder)

"""Adds to a language model's folder what OpenVINO GenAI's `LLMPipeline` needs."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from runner.checkpoints.tokenizers import load_fitting_tokenizer
from runner.records.facts import Facts
from runner.tasks.text_generation.converted_tokenizer import convert_tokenizer
from runner.tasks.text_generation.predictor import Generator

if TYPE_CHECKING:
    from runner.job import Job

PROBLEM_FILE = "problem.txt"
PROBES, PROBE_TOKENS = 4, 256  # of the evaluation text


def add_converted_tokenizer(job: "Job", generator: Generator, folder: Path) -> None:
    windows = job.model.eval_examples[:PROBES]
    texts = [generator.text_of(window.features[:PROBE_TOKENS]) for window in windows]

    def convert(output: Path) -> None:
        tokenizer = load_fitting_tokenizer(job.checkpoint, padding_side="left")
        problem = convert_tokenizer(tokenizer, output, list(filter(None, texts)))
        (output / PROBLEM_FILE).write_text(problem or "", "utf-8")

    shaped_by = {"checkpoint": job.checkpoint.digest, "texts": texts}
    stored = job.stored("converted_tokenizer", shaped_by, convert)
    for file in stored.glob("openvino_*"):
        shutil.copyfile(file, folder / file.name)
    if problem := (stored / PROBLEM_FILE).read_text("utf-8"):
        job.reporter.warn(
            f"{problem.rstrip('.')}. Run the model with optimum-intel, not with OpenVINO GenAI.",
            "tokenizer_not_converted",
        )
    job.reporter.facts(Facts(runs_in_genai=not problem))

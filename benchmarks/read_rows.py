"""The time and the memory of reading 100,000 and 1,000,000 rows of 20 words.

Usage: read_rows.py [csv|tsv|jsonl|json|parquet]. Each figure is of a process of its own.
"""

import random
import resource
import sys
import tempfile
import time
from pathlib import Path

from common import print_hardware, timed

WORDS = "the film is a long and rather fine story of two dull people who never meet".split()  # noqa: SIM905


def write(file: Path, count: int) -> None:
    import pandas

    generator = random.Random(0)
    texts = [f"{' '.join(generator.choices(WORDS, k=19))} {number}" for number in range(count)]
    frame = pandas.DataFrame({"text": texts, "label": [number % 2 for number in range(count)]})
    if file.suffix == ".parquet":
        frame.to_parquet(file)
    elif "json" in file.suffix:
        frame.to_json(file, orient="records", lines=file.suffix == ".jsonl")
    else:
        frame.to_csv(file, index=False, sep="\t" if file.suffix == ".tsv" else ",")


def read(file: str) -> None:
    """As a job's data stage does it: parsed, split and tokenized."""
    from runner.checkpoints import tokenizers
    from runner.checkpoints.finding import find_checkpoint
    from runner.core.events import Reporter
    from runner.planning.compose import compose_values
    from runner.planning.plan import resolve
    from runner.tasks.text_classification.task import TextClassification

    config = resolve(compose_values(["model=distilbert", f"data.path={file}"]), [], Path.cwd())
    checkpoint = find_checkpoint(config.model)
    tokenizers.load_tokenizer(checkpoint)  # its imports would flatter the ratio
    start = time.perf_counter()
    task = TextClassification(config, checkpoint, Reporter(lambda event: None))
    rows, seconds = len(task.train_examples) + len(task.eval_examples), time.perf_counter() - start
    print(rows, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)


def main(suffix: str = "csv") -> None:
    times = []
    for count in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / f"rows.{suffix}"
            timed(sys.executable, __file__, "--write", file, count)
            rows, seconds, peak = map(
                float, timed(sys.executable, __file__, "--read", file)[1].split()
            )
        print(f"{rows:,.0f} rows: {seconds:.1f} s, {peak:.0f} MB with the libraries")
        times.append(seconds)
    print_hardware()
    print(f"Ten times the rows take {times[1] / times[0]:.1f} times as long.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--write", file, count]:
            write(Path(file), int(count))
        case ["--read", file]:
            read(file)
        case arguments:
            main(*arguments)

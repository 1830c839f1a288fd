"""Writes a saved model's prediction for each row of a table, or each file in a folder.

python -m runner.predict JOB_FOLDER/model reviews.csv --output predictions.csv
"""

import argparse
import os
import time
from collections.abc import Sequence
from pathlib import Path

from runner.core.command import as_a_command
from runner.core.devices import check_runtime_device
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.planning.compose import compose_values
from runner.planning.plan import resolve
from runner.planning.saved_config import compose_for_saved, key_of, split_arguments, with_settings
from runner.records.origin import READING_KEYS
from runner.records.result import FINDINGS_FILES, Result
from runner.report.console import JobConsole
from runner.runtime.saved_model import SavedModel

OUTPUT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
KEYS = (
    *("data.text_column", "data.text_pair_column", "data.encoding", "data.delimiter"),
    *("data.quoting", "data.header_line", "data.sheet", "data.eval_batch_size"),
    *("runtime.device", "runtime.precision", "runtime.threads"),
    *("model.task", "model.trust_remote_code", "similarity.new_tokens", "similarity.chat_template"),
)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m runner.predict",
        usage="%(prog)s MODEL_FOLDER INPUT --output FILE [KEY=VALUE ...]",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("arguments", nargs="+", metavar="KEY=VALUE", help=" ".join(KEYS))
    parser.add_argument("-o", "--output", type=Path, required=True, help="a .csv or a .jsonl file")
    parser.add_argument(
        "--role",
        choices=("document", "query", "default"),
        help="which of an embedder's prompts the texts get. Unset, it is a document's, or the "
        "default one if the model's job scored pairs",
    )
    options = parser.parse_intermixed_args(arguments)
    paths, overrides = split_arguments(options.arguments)
    if len(paths) != 2:
        parser.error("Give a model's folder, and then one table or folder to predict for.")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    with as_a_command("Check that --output is in a folder that you can write to."):
        saved = SavedModel.find(paths[0])
        _predict(saved, paths[1].expanduser(), options.output.expanduser(), overrides, options.role)


def _predict(
    saved: SavedModel, source: Path, output: Path, overrides: list[str], role: str | None
) -> None:
    _check_files(saved.folder, source, output)
    values = with_settings(compose_for_saved(overrides, KEYS), {"model.id": str(saved.folder)})
    if origin := saved.origin:
        keys = set(READING_KEYS) - set(map(key_of, overrides))
        values = with_settings(values, origin.chosen(keys, compose_values([])))
    config, start = resolve(values, overrides, Path.cwd()), time.perf_counter()
    check_runtime_device(config.runtime.device)
    typed_columns = any(key_of(one).endswith("_column") for one in overrides)
    with JobConsole() as console:
        from runner.execution.predictions import PredictionWriter

        writer = PredictionWriter(saved, config, role, Reporter(console.show))
        count = writer.write(writer.read(source, typed_columns=typed_columns), output)
    print(f"Wrote {count:,} predictions to {output} in {time.perf_counter() - start:.1f} s.")


def _check_files(model: Path, source: Path, output: Path) -> None:
    if not source.exists():
        raise UserError(f"{source} does not exist. Give a table or a folder.")
    if output.suffix.lower() not in OUTPUT_SUFFIXES or output.is_dir():
        raise UserError(f"--output must be a file that ends in {', '.join(OUTPUT_SUFFIXES)}.")
    if output.exists() and output.samefile(source):
        raise UserError(f"--output would replace the input, {source}. Name another file.")
    if output.resolve().is_relative_to(model):
        raise UserError(f"--output is in the model's folder, {model}. Name a file outside it.")
    if output.name in FINDINGS_FILES and Result.is_in(output.parent):
        raise UserError("--output has the name of one of that job's own files. Name another file.")
    output.parent.mkdir(parents=True, exist_ok=True)


if __name__ == "__main__":
    main()

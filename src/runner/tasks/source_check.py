"""Compares a baseline with the same checkpoint in its own library, on a few real rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.plugins import Example, TaskModel

CHECKED_AMONG = 200  # rows


def rows_to_check(lengths: Sequence[int]) -> list[int]:
    """Returns the first row and the longest, which shows how a row is truncated."""
    if not lengths:
        return []
    return sorted({0, int(np.argmax(lengths[:CHECKED_AMONG]))})


def own_logits(model: TaskModel, examples: Sequence[Example]) -> list[np.ndarray]:
    """Runs the torch network on each row alone."""
    from runner.networks.calling import network_outputs

    network, predictor = model.load_network(), model.predictor
    logits = []
    for example in examples:
        inputs = predictor.collate([example])
        outputs = network_outputs(network, inputs, predictor.output_names)
        logits.append(predictor.read_outputs(outputs, inputs)[0])
    return logits


def check_in_transformers(
    model: TaskModel,
    auto_class: str,
    rows: Sequence[Sequence[str]],
    examples: Sequence[Example],
    max_length: int,
    reporter: Reporter,
) -> None:
    """A new head has nothing to compare. An adapter is checked as it is merged."""
    from runner.checkpoints import source_library

    checkpoint, names = model.checkpoint, model.predictor.output_names
    if model.needs_new_head or checkpoint.adapter or not rows:
        return
    ours = own_logits(model, examples)
    with unless_its_library_fails("transformers", reporter):
        theirs = source_library.transformers_outputs(
            checkpoint, auto_class, names, rows, max_length
        )
        source_library.require_same(ours, theirs, checkpoint.name, "transformers")


@contextmanager
def unless_its_library_fails(library: str, reporter: Reporter) -> Iterator[None]:
    """We load some folders that their own library does not, such as one with a wrong config."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:200]
        reporter.note(f"{library} cannot run this checkpoint to compare with: {reason}")

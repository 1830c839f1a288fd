"""What an algorithm gets that adds to the exported model, or replaces it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config import Config
from runner.core.events import Reporter
from runner.plugins.backend import Array
from runner.plugins.example import Example
from runner.plugins.task_model import TaskModel


@dataclass(frozen=True)
class SetAside:
    """Training rows on which no algorithm of the job trains or calibrates."""

    rows: Sequence[int]  # their places among `train_examples`
    are_new_to_the_baseline: bool  # False: it may have been trained on them


@dataclass(frozen=True)
class Assembly:
    folder: Path  # holds the exported IR, which the algorithm may replace
    config: Config
    task_model: TaskModel
    reporter: Reporter
    set_aside: SetAside
    rounds_activations: bool  # the exported model does
    network: Callable[[], Any]  # a float torch network that takes the same tokens
    # Of the training rows at these places. With a `Task.target_source`, they are the model's.
    baseline_logits: Callable[[Sequence[int]], Array]
    # Of the IR that is now in `folder`: as the job scores it, and in f32 in padded batches.
    model_logits: Callable[[Sequence[Example]], Array]
    exact_logits: Callable[[Sequence[Example]], Array]
    probe_rows: Callable[[Sequence[int]], list[Example]]  # a few of these, of every length
    # stored(name, settings, write): a cached folder that `write` fills once for these settings,
    # the baseline and the IR that is now in `folder`.
    stored: Callable[[str, Mapping[str, Any], Callable[[Path], None]], Path]

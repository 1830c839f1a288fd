"""What the algorithms that fit a look-up student have in common."""

from typing import ClassVar

from pydantic import NonNegativeFloat, PositiveInt

from runner.config import Config, Settings
from runner.core.errors import UnsupportedError, UserError
from runner.plugins import Algorithm, Pace, Preview

FEWEST_ROWS = 20


class LookupSettings(Settings):
    table_width: PositiveInt = 256  # numbers for each token
    lookup_steps: PositiveInt = 2500  # at most. Few rows take fewer
    teacher_work: NonNegativeFloat = 1  # a factor on the altered rows that the teacher labels


class LookupAlgorithm(Algorithm):
    assembles = True
    tasks: ClassVar[tuple[str, ...]] = (
        "text_classification",
        "multi_label_classification",
        "zero_shot_classification",
    )

    def check(self, config: Config) -> None:
        if config.runtime.engine != "openvino":
            raise UnsupportedError(
                "A look-up student exists only as OpenVINO IR. Leave runtime.engine unset."
            )

    def seconds(self, pace: Pace) -> float:
        """The teacher's work on altered rows has a limit."""
        return 40 + min(8 * pace.training_rows * pace.row_seconds, 60)

    def inspect(self, preview: Preview) -> None:
        if (count := len(preview.task_model.train_examples)) < FEWEST_ROWS:
            raise UserError(
                f"A look-up student learns its words from the training rows, and the data has "
                f"only {count}. Give some thousands, which need no labels, or say "
                "algorithm=quantization."
            )

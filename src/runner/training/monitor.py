"""A training run's curves: each step's values, and scores before it and after each epoch."""

from collections.abc import Mapping

from runner.core import digests
from runner.core.events import Event
from runner.data.batching import Batches
from runner.data.sampling import sample
from runner.measure.quality import measure_rows
from runner.training.hooks import Training


class Monitor:
    def __init__(self, training: Training, section: str) -> None:
        self._training = training
        self._prefix = "" if section == "train" else f"{section}/"
        labelled = [row for row in training.task_model.eval_examples if row.is_labelled]
        self._examples = sample(labelled, training.settings.eval_rows, training.seed)
        self._scored_on = digests.of_examples(training.task_model.eval_examples)
        self.history: list[Event] = []  # for a resumed run to report again

    def log(self, step: int, values: Mapping[str, float], **details: str) -> None:
        named = {self._prefix + name: value for name, value in values.items()}
        self._send({"kind": "step", "step": step, "values": named} | details)

    def replay(self, history: list[Event]) -> None:
        for event in history:
            if event.get("scored_on", self._scored_on) == self._scored_on:
                self._send(event)

    def evaluate(self, steps_done: int) -> None:
        """Logs scores on evaluation rows. Nothing in training depends on them."""
        training, examples = self._training, self._examples
        if not examples:
            return
        logits = training.logits(
            Batches(training.predictor, examples, training.settings.batch_size)
        )
        scores = measure_rows(training.task, logits, examples)
        curves = {f"eval/{name}": value for name, value in scores.items()}
        self.log(steps_done, curves, scored_on=self._scored_on)
        epoch = steps_done / training.steps_per_epoch
        training.reporter.note(
            f"{f'After epoch {round(epoch, 1):g}' if epoch else 'Before training'}: "
            f"{', '.join(f'{name} {value:.4f}' for name, value in scores.items())} "
            f"on {len(examples)} evaluation rows."
        )

    def _send(self, event: Event) -> None:
        self.history.append(event)
        self._training.reporter.send(event)

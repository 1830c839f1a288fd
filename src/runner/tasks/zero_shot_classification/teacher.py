"""Asks the NLI model about the rows and the classes that are in doubt, while its time lasts."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from runner.data.batching import chunks
from runner.networks.calling import network_outputs
from runner.plugins import Example, Outputs
from runner.tasks.zero_shot_classification.budget import MOST_CANDIDATES, affordable_tokens
from runner.tasks.zero_shot_classification.label_model import LabelModel
from runner.tasks.zero_shot_classification.predictor import ZeroShotClassifier
from runner.training.hooks import Training

# The first round takes rows at random, so that it shows where the clusters are sure and wrong.
ROUNDS = 3
SURE, UNLIKELY = 0.98, 0.02  # the belief in a row's class, and in one that is not asked about
ROWS_AT_ONCE = 48


class Teacher:
    def __init__(self, training: Training, texts: Sequence[str], minutes: float) -> None:
        predictor = training.baseline.task_model.predictor
        assert isinstance(predictor, ZeroShotClassifier)
        self._training, self._predictor, self._texts = training, predictor, texts
        self._sentences = list(map(predictor.hypotheses.worded, predictor.hypotheses.phrases))
        self._seconds = 60 * minutes
        self._tokens = affordable_tokens(
            predictor.nli.model_config,
            minutes,
            in_bf16=training.bf16,
            on_gpu=training.device.type != "cpu",
        )
        self._spent_tokens = self._spent_seconds = 0.0

    def teach(self, model: LabelModel, is_open: Tensor) -> None:
        """`is_open` marks the rows that it may be asked about."""
        generator = torch.Generator().manual_seed(self._training.seed)
        for number in range(ROUNDS):
            beliefs, classes = model.logits.softmax(1).sort(dim=1, descending=True, stable=True)
            is_candidate = torch.ones_like(beliefs, dtype=torch.bool)
            order = torch.randperm(len(beliefs), generator=generator)
            is_wanted = is_open & model.answers.isnan().all(1)
            if number:
                order = (beliefs[:, 0] - beliefs[:, 1]).argsort(stable=True)
                is_wanted &= beliefs[:, 0] < SURE
                is_candidate[:, 2:] = beliefs[:, 2:] > UNLIKELY
            rows = order[is_wanted[order]].tolist()
            self._ask(model, rows, classes, is_candidate, (number + 1) / ROUNDS)
            model.refit()

    def _ask(
        self, model: LabelModel, rows: list[int], ranked: Tensor, is_candidate: Tensor, share: float
    ) -> None:
        """Goes through the rows until this share of the whole budget is spent."""
        for part in chunks(rows, ROWS_AT_ONCE):
            # The clock ends it only on a CPU that is slower than the budget in tokens assumes.
            if self._spent_tokens >= share * self._tokens:
                return
            if self._spent_seconds >= share * self._seconds:
                return
            self._training.reporter.progress("Asking the teacher", self._spent_tokens, self._tokens)
            places = [
                (row, number)
                for row in part
                for number in ranked[row][is_candidate[row]][:MOST_CANDIDATES].tolist()
            ]
            pairs = [(self._texts[row], self._sentences[number]) for row, number in places]
            logits = self._predictor.entailment(pairs, self._run, self._predictor.batch_size)
            model.answers[*zip(*places, strict=True)] = torch.from_numpy(logits)

    def _run(self, pairs: Sequence[Example]) -> Outputs:
        network, start = self._network, time.monotonic()
        outputs = network_outputs(network, self._predictor.nli.collate(pairs))
        self._spent_seconds += time.monotonic() - start
        self._spent_tokens += sum(pair.length for pair in pairs)
        return outputs

    @cached_property
    def _network(self) -> Any:
        training = self._training
        precision = torch.bfloat16 if training.bf16 else torch.float32
        return training.baseline.load().eval().to(training.device, precision)

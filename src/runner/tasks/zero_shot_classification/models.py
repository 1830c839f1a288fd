"""The two kinds of model in a zero-shot job: the NLI model, and a classifier."""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.checkpoints import students
from runner.checkpoints.finding import find_checkpoint
from runner.core import digests
from runner.core.errors import UnsupportedError
from runner.data.text import Row
from runner.plugins import Checkpoint, Example, TaskModel
from runner.runtime.predictor import PredictorOptions
from runner.tasks.source_check import rows_to_check, unless_its_library_fails
from runner.tasks.supervised.text import TextModel
from runner.tasks.text_classification.predictor import TextClassifier
from runner.tasks.zero_shot_classification.predictor import ZeroShotClassifier

if TYPE_CHECKING:
    from runner.job import Job
    from runner.tasks.zero_shot_classification.task import ZeroShotClassification

CHECKED_CLASSES = 3


class NliModel(TaskModel):
    """It is scored on the first `baseline_rows` of the evaluation rows."""

    task: "ZeroShotClassification"
    predictor: ZeroShotClassifier
    texts_per_row = 1

    def __init__(self, task: "ZeroShotClassification", checkpoint: Checkpoint) -> None:
        options = PredictorOptions.of(task.config)
        super().__init__(task, checkpoint, ZeroShotClassifier(checkpoint, options, task.hypotheses))
        self.passes_per_row = len(task.labels)

    @cached_property
    def train_examples(self) -> Sequence[Example]:
        return self._batchable(self.task.train_rows)

    @cached_property
    def eval_examples(self) -> Sequence[Example]:
        return self._examples(self.task.eval_rows[: self.task.baseline_rows])

    def timed_examples(self) -> Sequence[Example]:
        return self._timed

    @cached_property
    def _timed(self) -> Sequence[Example]:
        return self._batchable(self.task.eval_rows[: self.task.baseline_rows])

    def _examples(self, rows: Sequence[Row]) -> list[Example]:
        encoded = self.predictor.encode([row.texts for row in rows])
        labels = map(self.task.label_of, rows)
        return [replace(one, label=label) for one, label in zip(encoded, labels, strict=True)]

    def _batchable(self, rows: Sequence[Row]) -> list[Example]:
        """In BART, a text that spells the separator cannot share a batch with another."""
        separator = self.predictor.nli.tokenizer.init_kwargs.get("eos_token")
        if not (separator and self.checkpoint.config.get("is_encoder_decoder")):
            return self._examples(rows)
        plain = [replace(row, texts=(row.texts[0].replace(str(separator), " "),)) for row in rows]
        return self._examples(plain)

    def preflight(self, job: "Job") -> None:
        if job.plan.training or job.plan.assembling:
            raise UnsupportedError(
                "An NLI model runs once for each class, so it is not pruned, trained or put in a "
                "cascade. Say algorithm=student_int8 or 'algorithm=[student_int8,cascade]' for a "
                "small classifier, or algorithm=quantization to keep the NLI model."
            )

    def load_network(self) -> Any:
        from runner.checkpoints.classifier import head_labels, load_classifier

        auto_class = self.task.auto_class
        outputs = head_labels(self.checkpoint, auto_class) or []
        changes = self.predictor.nli.padding_config()
        return load_classifier(self.checkpoint, auto_class, outputs, changes, new_head=False)

    def check_source(self) -> None:
        import torch
        import transformers

        from runner.checkpoints.source_library import require_same
        from runner.networks.calling import network_outputs

        checkpoint, predictor = self.checkpoint, self.predictor
        if checkpoint.adapter:  # it is checked as it is merged
            return
        texts = [row.texts[0] for row in self.task.eval_rows]
        texts = [texts[row] for row in rows_to_check(list(map(len, texts)))]
        sentences, network = predictor.hypotheses.sentences[:CHECKED_CLASSES], self.load_network()
        logits = predictor.entailment(
            [(text, sentence) for text in texts for sentence in sentences],
            lambda pairs: network_outputs(network, predictor.nli.collate(pairs)),
            CHECKED_CLASSES,
        )
        ours = torch.from_numpy(logits).view(len(texts), -1).softmax(-1).numpy()
        with unless_its_library_fails("transformers", self.task.reporter):
            classify = transformers.pipeline(
                "zero-shot-classification",
                str(checkpoint.folder),
                dtype=torch.float32,
                device="cpu",
                trust_remote_code=checkpoint.trust_remote_code,
            )
            classify.tokenizer.model_max_length = predictor.nli.max_length
            theirs = []
            for answer in classify(texts, sentences, hypothesis_template="{}"):
                scores = dict(zip(answer["labels"], answer["scores"], strict=True))
                theirs.append(np.array([scores[sentence] for sentence in sentences]))
            require_same(list(ours), theirs, checkpoint.name, "transformers")


class Student(TextModel):
    """An ordinary text classifier. It is scored on all the evaluation rows."""

    task: "ZeroShotClassification"
    predictor_class = TextClassifier
    saved_task = "text_classification"
    embedders: Sequence["Student"] = ()  # whose vectors cluster the rows

    def preflight(self, job: "Job") -> None:
        """Two embedders make different mistakes, so they cluster better than either."""
        self.embedders = [self]
        if name := students.SHALLOW.get(self.checkpoint.name):
            changes = {"id": name, "revision": None, "weights": None}
            second = find_checkpoint(job.config.model.model_copy(update=changes), "An embedder")
            self.embedders.append(Student(self.task, second, self._head))

    def timed_examples(self) -> Sequence[Example]:
        return self.eval_examples[: self.task.baseline_rows]

    def on_the_first(self, rows: int) -> "Student":
        """Returns the same model with only this many of the evaluation rows."""
        model = copy(self)
        model._evaluation = self.eval_examples[:rows]
        return model

    def transfer_examples_without(self, rows: Collection[int], per_row: int) -> list[Example]:
        """No parts of rows are added, since the teacher has no time for them."""
        return list(self.predictor.encode(self.task.unlabelled))

    def transfer_digest(self) -> str:
        task = self.task
        settings = [task.hypotheses.model_dump(), task.config.zero_shot.teacher_minutes]
        embedders = [embedder.checkpoint.digest for embedder in self.embedders]
        return digests.of_values(super().transfer_digest(), settings, embedders)

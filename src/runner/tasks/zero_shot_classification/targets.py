"""Works out the logits that a student learns, and keeps them in the cache."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from runner.core import digests
from runner.data.batching import Batches
from runner.networks.calling import forward, to_device
from runner.plugins import UNLABELLED, Inputs, Targets
from runner.tasks.zero_shot_classification.label_model import LabelModel, Space
from runner.tasks.zero_shot_classification.models import Student
from runner.tasks.zero_shot_classification.teacher import Teacher
from runner.training.hooks import Training

FILE = "targets.npz"
LEAST_LOGIT = -20.0
BATCH_SIZE = 64


def targets_for(training: Training) -> Targets:
    """Rows that are set aside take part without their labels, so that a cascade reuses the rest."""
    student = training.task_model
    assert isinstance(student, Student)
    task, aside = student.task, training.set_aside
    texts = [text for (text,) in (*task.train_texts, *task.unlabelled)]
    labels = [task.label_of(row) for row in task.train_rows] + [UNLABELLED] * len(task.unlabelled)
    labels = [UNLABELLED if row in aside else label for row, label in enumerate(labels)]
    minutes = task.config.zero_shot.teacher_minutes

    def write(folder: Path) -> None:
        known = torch.tensor(labels)
        # A resumed run finds these in the cache, and must draw the same random numbers after it.
        with torch.random.fork_rng(devices=[]):
            views = [_vectors(embedder, texts, training) for embedder in student.embedders]
            model = LabelModel(Space.of(views), known)
            untaught = model.logits.argmax(1)
            Teacher(training, texts, minutes).teach(model, known == UNLABELLED)
        logits = model.logits.log_softmax(1).clamp(min=LEAST_LOGIT)
        np.savez(folder / FILE, logits=logits, answers=model.answers, untaught=untaught)

    settings = {
        "teacher": [training.baseline.key, minutes, training.seed],
        "embedders": [embedder.checkpoint.digest for embedder in student.embedders],
        "rows": digests.of_values(texts, labels, task.config.data.max_length),
        "hypotheses": [task.hypotheses.phrases, task.hypotheses.hypothesis],
    }
    with np.load(training.stored("teacher", settings, write) / FILE) as stored:
        logits, is_asked = stored["logits"], np.isfinite(stored["answers"])
        changed = logits.argmax(1) != stored["untaught"]
    metrics = {
        "teacher_rows": int(is_asked.any(1).sum()),
        "teacher_pairs": int(is_asked.sum()),
        "teacher_changed_share": float(changed.mean()),
    }
    return Targets(np.delete(logits, sorted(aside), 0), metrics)


def _vectors(embedder: Student, texts: Sequence[str], training: Training) -> tuple[Tensor, Tensor]:
    """Returns the rows' vectors and the classes'. A class's is from its name and its hypothesis."""
    network, predictor = embedder.load_network().eval().to(training.device), embedder.predictor

    @torch.no_grad()
    def mean_state(inputs: Inputs) -> np.ndarray:
        """A batch's rows have one length, so it has no padding."""
        with training.autocast():
            outputs = forward(network, to_device(inputs, training.device), hidden_states=True)
        return np.asarray(outputs.hidden_states[-1].float().mean(1).cpu().numpy())

    def embed(some: Sequence[str]) -> Tensor:
        batches = Batches(predictor, predictor.encode([(text,) for text in some]), BATCH_SIZE)
        states = map(mean_state, batches.tracked(training.reporter, "Embedding the rows"))
        return normalize(torch.from_numpy(batches.in_order(states)))

    hypotheses = embedder.task.hypotheses
    sentences = list(map(hypotheses.worded, hypotheses.phrases))
    return embed(texts), embed(hypotheses.phrases) + embed(sentences)

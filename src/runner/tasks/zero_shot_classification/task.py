"""Classifies single texts by the names of their classes, with no labelled row."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from runner.checkpoints import heads, students
from runner.config import Config
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.label_mapping import map_labels
from runner.data.labels import normalise
from runner.data.text import TextData
from runner.plugins import Checkpoint, Pace, Recipes, Scoring, Targets, TaskModel
from runner.tasks.supervised.classification import Classification
from runner.tasks.supervised.comparison import ACCURACY
from runner.tasks.supervised.model import Head
from runner.tasks.supervised.task import shown
from runner.tasks.supervised.text import TextTask
from runner.tasks.zero_shot_classification.budget import MOST_CANDIDATES, affordable_tokens
from runner.tasks.zero_shot_classification.comparison import ZeroShotComparison
from runner.tasks.zero_shot_classification.models import NliModel, Student
from runner.tasks.zero_shot_classification.predictor import ZeroShotClassifier, require_entailment
from runner.tasks.zero_shot_classification.reader import read_hypotheses
from runner.tasks.zero_shot_classification.wording import ZeroShotWording

if TYPE_CHECKING:
    from runner.training.hooks import Training

FEWEST_BASELINE_ROWS = 20
FEWEST_CASCADE_ROWS = 2000
CALIBRATION_PASSES = 300
DEFAULT_GATE = "gate.max_quality_drop=0.03"


class ZeroShotClassification(TextTask, Classification):
    predictor_class = ZeroShotClassifier
    comparison_class = ZeroShotComparison
    extra_keys = ("data.unlabelled", "data.classes", "data.hypothesis")
    wording = ZeroShotWording()
    # Macro F1 on the baseline's few rows would not compare with that on all of them.
    quality_metrics = (ACCURACY,)
    # The targets are noisy, and a student that trains for long learns their noise.
    recipes = Recipes(needs_teacher=True, usual_length=10)
    baseline_rows: int  # the first of `eval_rows`, which an NLI model has the time for

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        """An NLI model is an ordinary classifier of pairs, unless the job names classes."""
        return False

    @classmethod
    def default_student(cls, baseline: Checkpoint) -> str:
        return students.in_its_language(baseline)

    @classmethod
    def check_config(cls, config: Config) -> None:
        super().check_config(config)
        unsuited = {
            "finetune.enabled=true": config.finetune.enabled is True,
            "tuning.enabled=true": config.tuning.enabled,
            "benchmark.sequence_length": config.benchmark.sequence_length,
            "data.text_pair_column": config.data.text_pair_column,
        }
        for setting in filter(unsuited.get, unsuited):
            raise UserError(f"{setting} does not apply to zero-shot classification. Unset it.")

    def __init__(self, config: Config, baseline: Checkpoint, reporter: Reporter) -> None:
        require_entailment(baseline)
        self.hypotheses = read_hypotheses(config.data, baseline)
        self.labels = self.hypotheses.names
        self.target_source = ClustersAndTeacher(self)
        reporter.note(f"{len(self.labels)} classes: {shown(self.labels)}")
        reporter.note(f"The first class's hypothesis is: {self.hypotheses.sentences[0]}")
        super().__init__(config, baseline, reporter)
        # Without labels, no figure says how good a student is, so there is nothing to limit.
        default_gate = DEFAULT_GATE if self.is_labelled else ""
        self.scoring = Scoring(default_gate=default_gate, has_tuning_rows=False)
        self.recipes = replace(self.recipes, search=self._presets())
        if not any(settings.get("student") for settings in config.algorithm.values()):
            rows = max(CALIBRATION_PASSES // len(self.labels), FEWEST_BASELINE_ROWS // 2)
            self.recipes = replace(self.recipes, calibration_samples=rows)

    def _presets(self) -> tuple[str, ...]:
        if not self.config.search.student:
            return ("quantization",)
        is_for_speed = self.config.search.objective != "size"
        has_rows = len(self.train_rows) >= FEWEST_CASCADE_ROWS
        if is_for_speed and has_rows and self.config.backend.name == "openvino":
            return ("student_int8", "[student_int8,cascade]")
        return ("student_int8",)

    def _read(self) -> TextData:
        self._head_names = list(self.labels)  # the labels are read as those of these classes
        data = super()._read()
        if len(data.evaluation[0].texts) > 1:
            raise UserError(
                "The rows seem to have two texts, and a zero-shot classifier takes one. Name its "
                "column with data.text_column."
            )
        has_labels = any(row.label is not None for row in self.train_rows)
        if self.config.zero_shot.use_labels and not has_labels:
            raise UserError("zero_shot.use_labels is true, but no training row has a label.")
        if has_labels and not self.config.zero_shot.use_labels:
            self.train_rows = [replace(row, label=None) for row in self.train_rows]
            self.reporter.note(
                "The training rows' labels are not used. To use them, say "
                "zero_shot.use_labels=true."
            )
        return data

    def _choose_head(self, data: TextData) -> Head:
        rows = [row for row in (*data.evaluation, *self.train_rows) if row.label is not None]
        counts = Counter(row.label for row in rows)
        mapping = map_labels(counts, self.labels, self.config.data.class_map, data.class_names)
        if not mapping.fits_head:
            known = {normalise(name.replace("_", " ")) for name in self.labels}
            strays = (row for row in rows if row.label.replace("_", " ") not in known)
            stray = next(strays, rows[0])
            raise UserError(
                f"{stray.place} has the label {stray.label!r}, which is not one of data.classes: "
                f"{shown(self.labels)} Correct it, map the labels to those classes with "
                "data.label_map, or do without them: data.label_column=none."
            )
        self._indices = mapping.indices
        if counts:
            self._show_labels(mapping, counts, data.spellings)
        return Head(list(self.labels), is_new=False)

    def open_model(self, checkpoint: Checkpoint) -> TaskModel:
        if checkpoint is self._baseline:
            model = NliModel(self, checkpoint)
            self._choose_baseline_rows(model.predictor)
            return model
        if checkpoint.ir_folder and heads.entailment_output(checkpoint) is not None:
            return NliModel(self, checkpoint)
        if not checkpoint.ir_folder:
            return Student(self, checkpoint, Head(list(self.labels), is_new=True))
        return Student(self, checkpoint, self._match_head(checkpoint, self._find_head(checkpoint)))

    def _choose_baseline_rows(self, predictor: ZeroShotClassifier) -> None:
        """Puts a random sample first. Labelled rows come before the others."""
        config, rows = self.config, self.eval_rows
        drawn = random.Random(config.seed).sample(range(len(rows)), len(rows))
        drawn.sort(key=lambda row: rows[row].label is None)
        tokens = affordable_tokens(
            predictor.nli.model_config,
            config.zero_shot.baseline_minutes,
            in_bf16=config.runtime.precision == "auto",
        )
        examples = predictor.encode([rows[row].texts for row in drawn])
        count = int(np.searchsorted(np.cumsum([example.length for example in examples]), tokens))
        self.baseline_rows = min(max(count, FEWEST_BASELINE_ROWS), len(rows))
        chosen = set(drawn[: self.baseline_rows])
        drawn.sort(key=lambda row: (row not in chosen, rows[row].label is None, row))
        self.eval_rows = [rows[row] for row in drawn]
        self.reporter.note(
            f"The baseline runs {len(self.labels)} times for each row. It is scored on "
            f"{self.baseline_rows:,} of the {len(rows):,} evaluation rows."
        )


@dataclass(frozen=True)
class ClustersAndTeacher:
    """The student's targets come from clusters of the rows, and from the NLI model's answers."""

    task: ZeroShotClassification

    def targets(self, training: "Training") -> Targets:
        from runner.tasks.zero_shot_classification.targets import targets_for

        return targets_for(training)

    def seconds(self, baseline: Pace, student: Pace) -> float:
        task = self.task
        rows = student.training_rows + len(task.unlabelled)
        every_row = rows * baseline.row_seconds * min(MOST_CANDIDATES / len(task.labels), 1)
        asking = min(every_row, 60 * task.config.zero_shot.teacher_minutes)
        return rows * student.row_seconds + asking

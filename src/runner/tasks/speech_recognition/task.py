"""Transcribes clips with Whisper, from a folder or a hub set."""

from collections.abc import Set
from dataclasses import replace
from functools import cached_property
from typing import Any

from runner.config import Config
from runner.core.errors import UnsupportedError, UserError
from runner.core.events import Reporter
from runner.data.media import Item, select_evaluation, select_training
from runner.plugins import UNLABELLED, Checkpoint, Metric, Recipes, Scoring, Task
from runner.tasks.speech_recognition.comparison import SpeechComparison
from runner.tasks.speech_recognition.decoding import Decoding
from runner.tasks.speech_recognition.metrics import CER, WER, WER_TO_BASELINE, is_unspaced
from runner.tasks.speech_recognition.model import SpeechModel
from runner.tasks.speech_recognition.predictor import Transcriber
from runner.tasks.speech_recognition.reader import read_clips
from runner.tasks.speech_recognition.wording import SpeechWording

FOR_SPEED = ("quantization", "merge_int8", "merge_float")
FOR_SIZE = ("int8_weights", "int4_weights")
# Against the baseline's transcripts every changed word counts, also one that is corrected.
UNLABELLED_GATE = "gate.max_quality_drop=0.08"


class SpeechRecognition(Task):
    predictor_class = Transcriber
    comparison_class = SpeechComparison
    precedence = 1
    extra_keys = ("data.language",)
    wording = SpeechWording()
    quality_metrics: tuple[Metric, ...] = (WER, CER)
    likeness_metric = WER_TO_BASELINE
    recipes = Recipes(
        search=FOR_SPEED,
        calibration_samples=48,
        algorithm_overrides={"token_merging": "padding_merging"},
    )
    scoring = Scoring(has_tuning_rows=False, has_exact_baseline=True)
    unit_name = "clips"

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        is_classifier = checkpoint.has_architecture("ForAudioClassification")
        return checkpoint.model_type == "whisper" and not is_classifier

    @classmethod
    def check_config(cls, config: Config) -> None:
        super().check_config(config)
        unsuited = {
            "finetune.enabled=true": config.finetune.enabled is True,
            "tuning.enabled=true": config.tuning.enabled,
            "benchmark.sequence_length": config.benchmark.sequence_length,
            "data.max_length": config.data.max_length,
            "data.label_map": config.data.label_map,
        }
        for setting in filter(unsuited.get, unsuited):
            raise UserError(f"{setting} does not apply to speech recognition. Unset it.")

    def __init__(self, config: Config, baseline: Checkpoint, reporter: Reporter) -> None:
        if not self.recognises(baseline):
            raise UnsupportedError(
                f"{baseline.name} is a {baseline.model_type} model, and speech recognition takes "
                "only Whisper. Give a checkpoint such as openai/whisper-base."
            )
        self.config, self.reporter = config, reporter
        self.translates = Decoding(baseline, config.data.language).task == "translate"
        self._clips = read_clips(config.data, config.seed, reporter)
        self._train_limit = config.data.max_train
        self.eval_rows = select_evaluation(self._clips, config.data, config.seed, reporter)
        if is_unspaced([clip.label or "" for clip in self.eval_rows]):
            self.quality_metrics = (CER, WER)
        if not self.is_labelled:  # the baseline's transcripts serve
            self.likeness_metric = WER
            self.scoring = replace(self.scoring, default_gate=UNLABELLED_GATE)
        if config.search.objective == "size":
            self.recipes = replace(self.recipes, search=FOR_SIZE)

    @cached_property
    def train_rows(self) -> list[Item]:
        limit, seed = self._train_limit, self.config.seed
        return select_training(self._clips, self.eval_rows, limit, seed, self.reporter)

    def expect_training_rows(self, count: int) -> None:
        self._train_limit = min(self._train_limit or count, count) or 1

    def open_model(self, checkpoint: Checkpoint) -> SpeechModel:
        return SpeechModel(self, checkpoint)

    def unit_labels(self) -> list[Any]:
        return [clip.label or UNLABELLED for clip in self.eval_rows]

    def row_keys(self, *, with_evaluation: bool = False) -> set[int]:
        clips = [*self.train_rows, *self.eval_rows] if with_evaluation else self.train_rows
        return {clip.key for clip in clips}

    def leave_out(self, keys: Set[int]) -> bool:
        clips = [clip for clip in self.eval_rows if clip.key not in keys]
        self.eval_rows = clips or self.eval_rows
        return bool(clips)

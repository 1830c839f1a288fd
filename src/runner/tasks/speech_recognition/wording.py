"""What a speech job says of its transcripts and its timing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.config import Config
from runner.plugins import Wording
from runner.records.result import Result
from runner.runtime.saved_model import SavedModel
from runner.tasks.speech_recognition.decoding import Decoding


class SpeechWording(Wording):
    snippet = Path(__file__).with_name("snippet.py.jinja")
    baseline_advice = "data.language, and that each transcript belongs to its clip"

    def snippet_values(self, result: Result) -> Mapping[str, Any]:
        saved = SavedModel(result.model_folder).as_checkpoint(False, with_digest=False)
        return {"decoding": Decoding(saved, None)}

    def notes(self, result: Result, config: Config) -> list[str]:
        metrics, notes = result.metrics, []
        if "baseline_wer" in metrics:
            notes.append(
                f"The transcripts differ from the baseline's in {metrics['wer_to_baseline']:.1%} "
                "of the words."
            )
        if "latency_ms" in metrics:
            notes.append("A time is that of a whole clip in OpenVINO GenAI, from samples to text.")
        return notes

    def next_step(self, result: Result, usual: str) -> str | None:
        return "To lose less, try algorithm=merge_float or algorithm=int8_weights."

"""Runs a saved Whisper in OpenVINO GenAI, which decodes, and cuts long audio into windows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino_genai

from runner.config import RuntimeConfig
from runner.core import devices
from runner.core.errors import UserError
from runner.plugins import Inputs, Outputs
from runner.runtime.openvino import properties

PRECISION = "INFERENCE_PRECISION_HINT"
FEWEST_SAMPLES = 1600  # so that there is a whole frame. The window is filled with zeros anyway
FILES = ("generation_config.json", "openvino_tokenizer.xml", "openvino_detokenizer.xml")


@dataclass(frozen=True)
class Transcript:
    text: str
    language: str
    segments: list[dict[str, Any]]  # empty unless timestamps were asked for


class Pipeline:
    """The engine of a speech model. One call transcribes whole clips."""

    def __init__(self, folder: Path, settings: RuntimeConfig) -> None:
        for name in FILES:
            if not (folder / name).is_file():
                raise UserError(f"{folder} has no {name}. Copy the model's whole folder.")
        options = properties(settings)
        self._pipeline = openvino_genai.WhisperPipeline(folder, settings.device, **options)
        known = self._pipeline.get_generation_config().lang_to_id
        self._languages = {number: token for token, number in known.items()}
        self.precision = options.get(PRECISION) or _usual_precision(settings.device)
        self.threads = settings.threads or devices.usable_cores()

    def transcribe(self, samples: np.ndarray, seconds: float, **options: Any) -> Transcript:
        """`options` are those of `WhisperPipeline.generate`, and None leaves one unset."""
        given = {name: value for name, value in options.items() if value is not None}
        padded = np.pad(samples, (0, max(FEWEST_SAMPLES - len(samples), 0)))
        result = self._pipeline.generate(padded.tolist(), **given)
        segments = []
        for chunk in result.chunks or ():
            end = chunk.end_ts if chunk.end_ts >= 0 else seconds  # the model may not say
            start, end = (min(round(time, 2), seconds) for time in (chunk.start_ts, end))
            segments.append({"start": start, "end": end, "text": chunk.text.strip()})
        return Transcript(result.texts[0].strip(), result.language.strip("<|>"), segments)

    def adapt(self, inputs: Inputs) -> Inputs:
        return {name: inputs[name] for name in ("_samples", "_lengths", "_language")}

    def infer(self, adapted: Inputs) -> Outputs:
        """Is what a job times."""
        language, texts = self._languages.get(int(adapted["_language"][0])), []
        for samples, length in zip(adapted["_samples"], adapted["_lengths"], strict=True):
            texts.append(self.transcribe(samples[:length], 0, language=language).text)
        return {"transcripts": np.array(texts)}


def _usual_precision(device: str) -> str:
    if device != "CPU":
        return "the device's default"
    return str(ov.Core().get_property(device, PRECISION).get_type_name())

"""A delivered model's preprocessor_config.json, applied without transformers."""

import json
from pathlib import Path

import numpy as np

FILE = "preprocessor_config.json"
EPSILON = 1e-7


class FileExtractor:
    """Has as much of `Wav2Vec2FeatureExtractor`'s interface as the predictor uses."""

    @staticmethod
    def can_read(folder: Path) -> bool:
        try:
            settings = json.loads((folder / FILE).read_bytes())
        except (OSError, ValueError):
            return False
        return bool(settings.get("feature_extractor_type") == "Wav2Vec2FeatureExtractor")

    def __init__(self, folder: Path) -> None:
        self._text = (folder / FILE).read_text("utf-8")
        settings = json.loads(self._text)
        self.sampling_rate = settings["sampling_rate"]
        self.return_attention_mask = settings["return_attention_mask"]
        self._normalises = settings["do_normalize"]

    def __call__(self, clip: np.ndarray, sampling_rate: int) -> dict[str, list[np.ndarray]]:
        if self._normalises:
            clip = (clip - clip.mean()) / np.sqrt(clip.var() + EPSILON)
        return {"input_values": [clip]}

    def to_json_string(self) -> str:
        return self._text

"""What a timm or torchvision network carries in place of a transformers config."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from runner.core.errors import UserError

SOURCES = ("timm", "torchvision")
FORMAT = 1


@dataclass(frozen=True)
class Description:
    model_type: str  # one of SOURCES
    architecture: str
    model_args: dict[str, Any]  # for the library's constructor
    labels: list[str]
    preprocessing: dict[str, Any]  # for the library's own transform

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Description":
        if values["format"] != FORMAT:
            raise UserError(
                f"This model's config.json has format {values['format']}, and this release reads "
                f"{FORMAT}. Upgrade compression-runner."
            )
        labels = [values["id2label"][str(index)] for index in range(len(values["id2label"]))]
        names = ("model_type", "architecture", "model_args", "preprocessing")
        return cls(labels=labels, **{name: values[name] for name in names})

    def to_json(self) -> dict[str, Any]:
        values = asdict(self)
        labels = {str(index): label for index, label in enumerate(values.pop("labels"))}
        return {"format": FORMAT, **values, "id2label": labels}

    def save_pretrained(self, folder: Path) -> None:
        (folder / "config.json").write_text(json.dumps(self.to_json(), indent=2) + "\n")


def one_channel(preprocessing: dict[str, Any]) -> dict[str, Any]:
    """Averages the channels' statistics, as timm's training does for greyscale images."""
    return preprocessing | {key: [fmean(preprocessing[key])] for key in ("mean", "std")}


def numbered_labels(count: int) -> list[str]:
    return [f"LABEL_{index}" for index in range(count)]

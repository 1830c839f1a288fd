"""A JSON file that describes its folder, as result.json and sweep.json do."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, Field

from runner.core.errors import UserError


class Record(BaseModel):
    file_name: ClassVar[str]
    advice: ClassVar[str] = ""  # for when it cannot be read
    # Not stored, so that the folder can be moved.
    folder: Path = Field(exclude=True)

    @classmethod
    def load(cls, folder: Path) -> Self:
        file = folder / cls.file_name
        try:
            return cls.model_validate(json.loads(file.read_bytes()) | {"folder": folder})
        except (OSError, ValueError, TypeError) as error:
            reason = getattr(error, "strerror", None) or "it is damaged, or from a later release"
            raise UserError(f"Cannot read {file}: {reason}. {cls.advice}".strip()) from error

    def save(self) -> None:
        aside = self.folder / f".{self.file_name}.partial"
        aside.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")
        aside.replace(self.folder / self.file_name)

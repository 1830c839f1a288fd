"""What a checkpoint's generation_config.json says of the tokens that start a transcript."""

import json
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from runner.core.errors import UserError, suggest
from runner.plugins import Checkpoint

FILE = "generation_config.json"
NO_LANGUAGE = -1


class Decoding:
    def __init__(self, checkpoint: Checkpoint, language: str | None) -> None:
        """`language` takes the place of the checkpoint's own."""
        self._values = values = _read(checkpoint)
        self._languages: Mapping[str, int] = values.get("lang_to_id") or {}
        self.is_multilingual = bool(values.get("is_multilingual", self._languages))
        forced = {token for _, token in values.get("forced_decoder_ids") or ()}
        own = next((name for name, token in self._languages.items() if token in forced), None)
        self.language = self.token_of(language or values.get("language") or own)
        translates = (values.get("task_to_id") or {}).get("translate", -1) in forced
        self.task = values.get("task") or ("translate" if translates else "transcribe")
        self.start, self.end = values["decoder_start_token_id"], values["eos_token_id"]

    def token_of(self, language: str | None) -> str | None:
        """Returns `<|de|>` for `de`, `de-AT` or `German`. None stands for no choice."""
        if language is None:
            return None
        name = language.strip().strip("<|>").lower()
        code = name.replace("_", "-").partition("-")[0]
        if not self.is_multilingual:
            if code not in ("en", "english"):
                raise UserError(f"This model knows only English, and not {language!r:.40}.")
            return None
        if f"<|{code}|>" in self._languages:
            return f"<|{code}|>"
        if (token := f"<|{_codes_by_name().get(name)}|>") not in self._languages:
            hint = suggest(name[:40], [one.strip("<|>") for one in self._languages])
            raise UserError(f"This model knows no language {language!r:.40}. Give a code. {hint}")
        return token

    @property
    def language_id(self) -> int:
        return self._languages.get(str(self.language), NO_LANGUAGE)

    def likeliest_language(self, logits: Any) -> int:
        """Takes the logits that follow the first token."""
        return max(self._languages.values(), key=logits.__getitem__, default=NO_LANGUAGE)

    def prompt(self, language_id: int, *, timestamps: bool = False) -> list[int]:
        tokens = [self.start]
        if self.is_multilingual:
            language = min(self._languages.values()) if language_id == NO_LANGUAGE else language_id
            tokens += [language, self._values["task_to_id"][self.task]]
        return tokens if timestamps else [*tokens, self._values["no_timestamps_token_id"]]

    def save(self, folder: Path) -> None:
        chosen = {"language": self.language, "task": self.task} if self.is_multilingual else {}
        values = self._values | {name: value for name, value in chosen.items() if value}
        values.pop("_from_model_config", None)  # or transformers would make it anew from there
        (folder / FILE).write_text(json.dumps(values, indent=2) + "\n")


def _read(checkpoint: Checkpoint) -> dict[str, Any]:
    try:
        values = dict(json.loads((checkpoint.folder / FILE).read_bytes()))
    except (OSError, ValueError):
        values = {}
    is_whole = not values.get("is_multilingual") or values.get("lang_to_id")
    if not (is_whole and values.get("no_timestamps_token_id")):
        raise UserError(
            f"{checkpoint.name} has no {FILE} with Whisper's special tokens. Copy that file from "
            "the checkpoint that it was fine-tuned from, such as openai/whisper-base."
        )
    return values


def _codes_by_name() -> Mapping[str, str]:
    """A server's bundle has no transformers, and takes only codes."""
    if find_spec("transformers") is None:
        return {}
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    return dict(TO_LANGUAGE_CODE)

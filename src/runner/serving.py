"""What `mlflow models serve` answers with. Logged models name this module, so it must stay."""

import base64
import binascii
import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.config import RuntimeConfig
from runner.core.errors import UserError
from runner.plugins import Inputs

FORMAT = 1
SERVING_FILE = "serving.json"

Row = Sequence[Any]  # a text, a pair of texts, or a file's bytes in base64


class ServedModel:
    def __init__(self, folder: Path) -> None:
        from runner.models.checkpoint import Checkpoint
        from runner.runtime.openvino import Runtime, read_ir

        self._settings = settings = json.loads((folder / SERVING_FILE).read_bytes())
        if settings["format"] != FORMAT:
            raise UserError(f"{folder} is from a later release. Upgrade compression-runner.")
        config = json.loads((folder / "config.json").read_bytes())
        checkpoint = Checkpoint(str(folder), folder, "", config, settings["trust_remote_code"])
        exactness = RuntimeConfig(precision=settings["precision"], threads=None)
        self._runtime, self._lock = Runtime(read_ir(folder), exactness), threading.Lock()
        self._answer: Callable[[Row], dict[str, Any]]
        if settings["task"] == "text_generation":
            self._answer = self._generator(checkpoint)
        else:
            self._answer = self._classifier(checkpoint, PREPARERS[settings["task"]](checkpoint))

    def predict(self, model_input: Any, params: Any = None) -> list[dict[str, Any]]:
        from mlflow.exceptions import MlflowException

        try:
            with self._lock:  # the server has threads, and the runtime one request
                return [self._answer(row) for row in _rows(model_input)]
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _classifier(
        self, checkpoint: Any, prepare: Callable[[Row], Inputs]
    ) -> Callable[[Row], Any]:
        from scipy.special import softmax

        # transformers leaves its default names out of config.json.
        labels = checkpoint.config.get("id2label", {})

        def classify(row: Row) -> dict[str, Any]:
            chances = softmax(self._runtime.logits(prepare(row))[0])
            best = int(chances.argmax())
            return {"label": labels.get(str(best), f"LABEL_{best}"), "score": float(chances[best])}

        return classify

    def _generator(self, checkpoint: Any) -> Callable[[Row], Any]:
        from runner.measure.generation import generate
        from runner.models import language_model, pretrained, tokenizers

        tokenizer, config = (
            tokenizers.load_tokenizer(checkpoint),
            pretrained.load_config(checkpoint),
        )
        stops = language_model.stop_tokens(
            language_model.generation_config(checkpoint, config), tokenizer
        )
        is_chat = bool(self._settings["chat_template"] and tokenizer.chat_template)

        def answer(row: Row) -> dict[str, Any]:
            text = _texts(row, most=1)[0]
            if is_chat:
                chat = [{"role": "user", "content": text}]
                text = tokenizer.apply_chat_template(
                    chat, tokenize=False, add_generation_prompt=True
                )
            ids = np.array([tokenizer(text, add_special_tokens=not is_chat)["input_ids"]])
            room = language_model.token_limit(config) - ids.size
            if room < 1 or not ids.size:
                raise UserError(f"The prompt has {ids.size} tokens, which the model cannot take.")
            prompt = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "position_ids": np.arange(ids.size)[None],
            }
            (tokens,) = generate(
                self._runtime, prompt, min(room, self._settings["new_tokens"]), stops
            )
            return {"answer": tokenizer.decode(tokens, skip_special_tokens=True).strip()}

        return answer


def _load_pyfunc(folder: str) -> ServedModel:
    """MLflow calls this by name."""
    return ServedModel(Path(folder))


def _rows(model_input: Any) -> Iterator[Row]:
    """From a table, a list, or lists by column."""
    if isinstance(model_input, Mapping):
        yield from zip(*map(np.atleast_1d, model_input.values()), strict=True)
    elif hasattr(model_input, "itertuples"):
        yield from model_input.itertuples(index=False)
    else:
        for row in np.atleast_1d(np.asarray(model_input, dtype=object)):
            yield (
                list(row.values())
                if isinstance(row, Mapping)
                else list(np.atleast_1d(np.asarray(row, dtype=object)))
            )


def _texts(row: Row, most: int) -> list[str]:
    if not 1 <= len(row) <= most or not all(isinstance(cell, str) for cell in row):
        wanted = "one text or two" if most > 1 else "one text"
        raise UserError(f'Each row should be {wanted}: {{"inputs": ["..."]}}.')
    return list(map(str, row))


def _file(row: Row) -> Any:
    from runner.data.media import Item

    try:
        (cell,) = row
        content = cell if isinstance(cell, bytes) else base64.b64decode(cell)
    except (binascii.Error, ValueError, TypeError):
        raise UserError("Each row should be one file's bytes, in base64.") from None
    return Item("in the request", None, lambda: content)


def _for_text(checkpoint: Any) -> Callable[[Row], Inputs]:
    from runner.models.tokenizers import load_tokenizer

    tokenizer = load_tokenizer(checkpoint)
    return lambda row: dict(tokenizer(*_texts(row, most=2), truncation=True, return_tensors="np"))


def _for_images(checkpoint: Any) -> Callable[[Row], Inputs]:
    from runner.data.images import decode_image
    from runner.models.vision.preprocessing import ImagePreprocessor

    preprocessor = ImagePreprocessor(checkpoint)
    return lambda row: {"pixel_values": preprocessor.pixels(decode_image(_file(row)))}


def _for_audio(checkpoint: Any) -> Callable[[Row], Inputs]:
    from runner.data.audio import decode_clip
    from runner.models.pretrained import load_preprocessor

    extractor = load_preprocessor(checkpoint, "AutoFeatureExtractor")
    rate = extractor.sampling_rate
    return lambda row: dict(
        extractor(decode_clip(_file(row), rate), sampling_rate=rate, return_tensors="np")
    )


PREPARERS = {
    "text_classification": _for_text,
    "image_classification": _for_images,
    "audio_classification": _for_audio,
}

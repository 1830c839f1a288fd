"""A tokenizer as OpenVINO IR, which OpenVINO GenAI needs beside a language model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import openvino as ov

FILES = ("openvino_tokenizer.xml", "openvino_detokenizer.xml")


def convert_tokenizer(tokenizer: Any, folder: Path, texts: Sequence[str]) -> str | None:
    """Writes both files, and tries them on the texts. Returns what is wrong, or None."""
    import openvino_tokenizers

    try:
        converted = openvino_tokenizers.convert_tokenizer(tokenizer, with_detokenizer=True)
    except Exception as error:  # each kind of tokenizer that it lacks raises something else
        return f"OpenVINO cannot convert the tokenizer: {' '.join(str(error).split())[:200]}"
    for model, name in zip(converted, FILES, strict=True):
        ov.save_model(model, folder / name, compress_to_fp16=False)
    encode = ov.Core().compile_model(converted[0], "CPU")
    for text in texts:
        if encode([text])["input_ids"][0].tolist() != tokenizer(text)["input_ids"]:
            return f"The converted tokenizer splits {text[:40]!r} otherwise than the original"
    return None

"""Keeps tokens and passwords out of what a job stores and prints."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

HIDDEN = "***"
SECRET_NAME = (
    r"(?:\w*_)?(?:password|passwd|pwd|secret|(?:api|access|secret)_?key|credentials?)"
    r"|(?:\w*(?:hf|hub|auth|access|api|bearer|tracking|session|databricks)_)?token"
)
IS_SECRET_NAME = re.compile(SECRET_NAME, re.IGNORECASE).fullmatch
# Each pattern's first group is kept, and the rest of its match is hidden.
PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://[^/:@\s]*:)[^/\s]*(?=@)",  # a URL's password
        r"(https?://)[^/:@\s]+(?=@)",  # a token as a URL's user
        rf"([?&;](?:{SECRET_NAME}|sig|signature)=)[^&;\s'\"]+",
        r"\b(hf_)[a-z0-9]{30,}",
    )
]
OVERRIDE = re.compile(rf"(\+*(?:[\w.]*\.)?(?:{SECRET_NAME})=).+", re.IGNORECASE | re.DOTALL)
SHORTEST_SECRET = 6  # hiding a shorter value wherever it occurs would garble the text

_secrets: set[str] = set()


def remember_secrets(values: Any) -> None:
    """From now on, the values that this config or the environment names as secret are hidden."""
    # Not the environment's other secrets: a database's password may be a word such as "runner".
    ours = {name: text for name, text in os.environ.items() if name.startswith(("HF_", "MLFLOW_"))}
    found = _named_secrets([values, ours])
    _secrets.update(secret for secret in found if len(secret) >= SHORTEST_SECRET)


def redact(value: Any) -> Any:
    if isinstance(value, str):
        if override := OVERRIDE.fullmatch(value):
            return override[1] + HIDDEN
        for pattern in PATTERNS:
            value = pattern.sub(rf"\1{HIDDEN}", value)
        for secret in sorted(_secrets, key=len, reverse=True):
            value = value.replace(secret, HIDDEN)
        return value
    if isinstance(value, dict):
        return {
            key: HIDDEN if _is_secret(key, item) else item if key == "label_map" else redact(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [redact(item) for item in value]
    return value


def redact_file(file: Path) -> None:
    """Hides the secrets in a file that a library wrote."""
    with suppress(OSError):
        text = file.read_text("utf-8", errors="surrogateescape")
        if (hidden := "".join(map(redact, text.splitlines(keepends=True)))) != text:
            file.write_text(hidden, "utf-8", errors="surrogateescape")


def _is_secret(name: Any, value: Any) -> bool:
    return bool(IS_SECRET_NAME(str(name)) and value and isinstance(value, str))


def _named_secrets(values: Any) -> Iterator[str]:
    if isinstance(values, Mapping):
        for name, value in values.items():
            if _is_secret(name, value):
                yield value
            elif name != "label_map":
                yield from _named_secrets(value)
    elif isinstance(values, list):
        for value in values:
            yield from _named_secrets(value)

"""Keeps the passwords in URLs out of what a job stores and prints."""

import re
from typing import Any

PASSWORD_IN_URL = re.compile(r"(://[^/:@\s]*:)[^/\s]*@")


def redact(value: Any) -> Any:
    if isinstance(value, str):
        return PASSWORD_IN_URL.sub(r"\1***@", value)
    if isinstance(value, dict):
        return {key: redact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact(item) for item in value]
    return value

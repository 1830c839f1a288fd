"""An NNCF 2.x config file, read so that every key which nobody asks for is known."""

from collections.abc import Iterator
from json import detect_encoding
from pathlib import Path
from typing import Any

import json5

from runner.core import limits
from runner.core.errors import UserError

MAX_BYTES = 1_000_000


class Section:
    """A JSON object whose keys are taken one by one."""

    def __init__(self, values: Any, name: str, file: Path) -> None:
        if not isinstance(values, dict):
            raise UserError(f"In {file}, {name or 'each algorithm'} should be an object, {{...}}.")
        self.name, self._file = name, file
        self._left = dict(values)
        self._children: list[Section] = []

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._left))

    def path(self, key: str) -> str:
        return f"{self.name}.{key}".lstrip(".")

    def peek(self, key: str) -> Any:
        return self._left.get(key)

    def take(self, key: str, default: Any = None) -> Any:
        value = self._left.pop(key, None)
        return default if value is None else value

    def take_if(self, key: str, *honoured: Any) -> Any:
        """Leaves any other value, to be reported."""
        return self.take(key) if self.peek(key) in honoured else None

    def section(self, key: str) -> "Section":
        return self._child(self.take(key, {}), self.path(key))

    def sections(self, key: str) -> list["Section"]:
        """NNCF takes one object in place of a list of them."""
        values = self.take(key, [])
        if not isinstance(values, list):
            return [self._child(values, self.path(key))]
        return [self._child(value, f"{self.path(key)}[{n}]") for n, value in enumerate(values)]

    def untaken(self) -> dict[str, Any]:
        left = {self.path(key): value for key, value in self._left.items()}
        for child in self._children:
            left |= child.untaken()
        return left

    def _child(self, values: Any, name: str) -> "Section":
        self._children.append(Section(values, name, self._file))
        return self._children[-1]


def read_document(file: Path) -> Section:
    """Reads the file, and puts its algorithms under `compression` if they are not there."""
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ValueError("it is far too big for a config")
        content = file.read_bytes()
        # json's rule for byte-order marks and UTF-16.
        text = content.decode(detect_encoding(content), errors="replace")
        limits.check_brackets(text, file)
        values = json5.loads(text, allow_duplicate_keys=False)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}. Check algorithm.path.") from None
    except (ValueError, RecursionError) as error:
        reason = str(error).replace("<string>:", "line ")
        raise UserError(f"{file} is not a valid NNCF config: {reason}. Correct its JSON.") from None
    if not isinstance(values, dict) or "algorithm" in values:
        values = {"compression": values}
    return Section(values, "", file)

"""Prints users' text as text. A label or a path may hold bytes that a terminal would obey."""

import re
from typing import Any

from rich.console import Console
from rich.text import Text

# All but the tab and the line feed, and the marks that reverse the direction of what follows.
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    return CONTROL_CHARACTER.sub(lambda found: ascii(found[0])[1:-1], str(text))


class PlainConsole(Console):
    """Reads no markup in what it is given, and spells out control characters."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)

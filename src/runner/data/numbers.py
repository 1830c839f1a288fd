"""Reads a column's numbers, whose decimals may follow a point or a comma."""

import math
import re
from contextlib import suppress

from runner.core.errors import UserError

MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class Numbers:
    """Call `check` once the whole column is read, since its other cells tell what 1,234 means."""

    def __init__(self, meaning: str) -> None:
        self._meaning = meaning
        self._decimal_marks: set[str] = set()
        self._unclear: dict[str, str] = {}  # for each mark, the first cell that leaves it open

    def read(self, text: str, place: object) -> float:
        text = text.replace("\u2212", "-")
        for mark in {".", ","} & set(text):
            if MAY_BE_THOUSANDS.fullmatch(text):
                self._unclear.setdefault(mark, f"{place} has {text!r}")
            else:
                self._decimal_marks.add(mark)
        with suppress(ValueError):
            if math.isfinite(number := float(text.replace(",", "."))):
                return number
        raise UserError(
            f"{place} has {text[:40]!r} where {self._meaning} belongs. Write a plain number."
        )

    def check(self) -> None:
        if "," in self._unclear and self._decimal_marks != {","}:
            raise self._unclear_error(",", "comma")
        if "." in self._unclear and "," in self._decimal_marks:
            raise self._unclear_error(".", "point")

    def _unclear_error(self, mark: str, name: str) -> UserError:
        return UserError(
            f"{self._unclear[mark]} as {self._meaning}, whose {name} may mark decimals or "
            "thousands. Write all the numbers with a decimal point and no other separator."
        )

"""The classes of a zero-shot model and their hypotheses, as `zero_shot.json` keeps them."""

from typing import Literal

from runner.records.result import Record

DEFAULT_TEMPLATE = "This example is {}."  # that of transformers' pipeline
PLACEHOLDER = "{}"


class Hypotheses(Record):
    file_name = "zero_shot.json"
    advice = "Copy the model's whole folder."

    format: Literal[1] = 1
    classes: dict[str, str | None]  # each name with its description, in the order of the outputs
    hypothesis: str = DEFAULT_TEMPLATE

    @property
    def names(self) -> list[str]:
        return list(self.classes)

    @property
    def sentences(self) -> list[str]:
        """As the pipeline words them. A description takes its name's place."""
        return [self.worded(description or name) for name, description in self.classes.items()]

    @property
    def phrases(self) -> list[str]:
        """Each class in plain words, since a model makes less of a name such as card_arrival."""
        return [words or name.replace("_", " ") for name, words in self.classes.items()]

    def worded(self, phrase: str) -> str:
        return self.hypothesis.replace(PLACEHOLDER, phrase)

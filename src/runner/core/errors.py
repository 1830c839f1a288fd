"""The errors that we raise on purpose."""

import difflib
from collections.abc import Iterable
from typing import Any


class RunnerError(Exception):
    """Shown as a message, with no traceback."""


class UserError(RunnerError):
    """A mistake in the config or the inputs. The message names the cause and the fix."""


class UnsupportedError(UserError):
    """The model, algorithm and backend do not go together. A sweep skips such a job."""


class GateError(RunnerError):
    """The job ran to its end, and the model missed a gate."""


class MissingSplitError(UserError):
    """The data has no split of the name that `data.eval_split` gives."""


class MissingHeadError(UserError):
    """The model needs a new head for the data's labels, and the job may not train one."""


class OtherTaskError(UnsupportedError):
    """The data or the head is for another task, which a job takes if `model.task` is unset."""

    def __init__(self, task: str, evidence: str, advice: str = "") -> None:
        super().__init__(f"{evidence} Say model.task={task}. {advice}".strip())
        self.task, self.evidence, self.advice = task, evidence, advice


class JobError(RunnerError):
    """A job did not finish. `result` is the `runner.Result` that says how it ended."""

    def __init__(self, result: Any) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"{self.result.status}: {self.result.error}"


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest known name, or else all of them."""
    choices = sorted(known)
    if near := difflib.get_close_matches(name, choices, n=1, cutoff=0.7):
        return f"Did you mean {near[0]}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."

"""Reads a safetensors file or one from `torch.save`, without running any code that is in it.

Training scripts pickle their settings beside the tensors. torch's weights-only loader is given an
inert stand-in for each class that it does not know, so that none of them is imported or called.
"""

import pickle
import re
import zipfile
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from runner.core.errors import UserError

ADVICE = "Save just the tensors: torch.save(model.state_dict(), FILE)."
# Classes, and the functions by which libraries rebuild plain values. A file that asks to call any
# other function is not merely a checkpoint.
BUILDS_A_VALUE = re.compile(
    r".*\._*[A-Z]\w*|(numpy|collections|copyreg|datetime|functools|torch)\..*"
    r"|builtins\.(dict|list|tuple|frozenset|range|slice|getattr)"
)


def read_torch_file(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            is_safetensors = stream.read(9)[8:] == b"{"
        return load_file(file) if is_safetensors else _unpickle(file)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror or error}.") from error
    except Exception as error:  # a damaged pickle can raise anything
        if isinstance(error, pickle.UnpicklingError) and re.search("GLOBAL|function", str(error)):
            reason = "holds pickled objects besides tensors, and loading those would run code"
        else:
            reason = "is damaged, or is neither a safetensors file nor one from torch.save"
        raise UserError(f"{file} {reason}. {ADVICE}") from error


def _unpickle(file: Path) -> Any:
    names = ["argparse.Namespace"]  # files from before torch 1.6 cannot be searched for names
    if zipfile.is_zipfile(file):
        names = torch.serialization.get_unsafe_globals_in_checkpoint(file)

    def load(*, objects_as_dicts: bool) -> Any:
        stand_ins: Any = [(_stand_in(name, objects_as_dicts), name) for name in names]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(file, map_location="cpu", weights_only=True)

    # The loader sets items only on true dicts, and only other objects can take any state.
    with suppress(pickle.UnpicklingError, TypeError, ValueError):
        return load(objects_as_dicts=True)
    return load(objects_as_dicts=False)


def _stand_in(name: str, objects_as_dicts: bool) -> type:
    is_dict = name.lower().endswith("dict")

    class Called(type):
        def __call__(cls, *arguments: Any) -> Any:
            if not BUILDS_A_VALUE.fullmatch(name):
                raise pickle.UnpicklingError(f"The file calls the function {name}.")
            return OrderedDict() if is_dict else list.__new__(cls)  # type: ignore[arg-type]

    class StandIn(list[Any], metaclass=Called):
        __hash__ = object.__hash__  # type: ignore[assignment]

        def __new__(cls, *arguments: Any) -> Any:
            return OrderedDict() if is_dict or objects_as_dicts else super().__new__(cls)

        def __setstate__(self, state: Any) -> None:
            vars(self).update(state if isinstance(state, dict) else {})

    return StandIn

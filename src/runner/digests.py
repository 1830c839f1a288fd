"""Content digests, from which cache keys are made."""

import ast
import hashlib
import json
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from runner.plugins import Example

LIBRARIES = (
    *("torch", "transformers", "tokenizers", "timm", "torchvision", "nncf", "openvino"),
    *("optimum", "optimum-intel", "onnx", "onnxscript", "onnxruntime", "torchao"),
)


def of_values(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def of_examples(examples: Iterable[Example]) -> str:
    digest, encode = hashlib.sha256(), json.JSONEncoder(sort_keys=True).encode
    for example in examples:
        digest.update(encode([example.features, example.label]).encode())
    return digest.hexdigest()


def of_files(files: Iterable[Path]) -> str:
    contents = {}
    for file in files:
        with file.open("rb") as stream:
            contents[file.name] = hashlib.file_digest(stream, "sha256").hexdigest()
    return of_values(contents)


def of_code(*modules: str) -> str:
    """Covers each module, or every module of a package. Comments and layout do not count."""
    return of_values([_of_module(name) for name in modules])


def of_plugin(plugin: object) -> str:
    """Our own plugin's module, or the whole package of another's, whose helpers we can't know."""
    module = type(plugin).__module__
    package = module.partition(".")[0]
    bases = [base.__module__ for base in type(plugin).__mro__[1:]]
    ours = [name for name in bases if name.startswith("runner.") and name != "runner.plugins"]
    return of_code(module if package == "runner" else package, *ours)


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


@cache
def _of_module(name: str) -> str:
    spec = find_spec(name)
    if spec is None:
        raise ModuleNotFoundError(name)
    if folders := spec.submodule_search_locations:
        files = sorted(file for folder in folders for file in Path(folder).rglob("*.py"))
    else:
        files = [Path(str(spec.origin))]
    return of_values([ast.dump(ast.parse(file.read_bytes())) for file in files])

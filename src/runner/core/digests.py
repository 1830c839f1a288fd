"""Content digests, from which cache keys are made."""

import ast
import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
LIBRARIES = (
    *("torch", "transformers", "tokenizers", "timm", "torchvision", "nncf", "openvino"),
    *("optimum", "optimum-intel", "onnx", "onnxscript", "onnxruntime", "torchao"),
    *("peft", "scikit-learn", "sentencepiece", "openvino-tokenizers"),
)


def of_values(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def of_examples(examples: Iterable[Any]) -> str:
    digest, encode = hashlib.sha256(), json.JSONEncoder(sort_keys=True).encode
    for example in examples:
        digest.update(encode([example.features, example.label]).encode())
    return digest.hexdigest()


def of_files(files: Iterable[Path]) -> str:
    return of_values({file.name: of_content(file) for file in files})


def of_content(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def of_code(*things: Any) -> str:
    """Returns a digest of the code behind these functions, classes or objects.

    It covers their modules, and every module of ours that those import, however indirectly. For a
    plugin from another package it covers that whole package. Comments and layout do not count.
    """
    found: dict[Path, str] = {}
    waiting = [file for thing in things for name in _modules_of(thing) for file in _files_of(name)]
    while waiting:
        if (file := waiting.pop()) not in found:
            found[file], imported = _parse(file)
            waiting += imported
    return of_values(sorted(found.values()))


def _modules_of(thing: Any) -> list[str]:
    module = getattr(thing, "__module__", None) or thing.__name__
    package = module.partition(".")[0]
    bases = (base.__module__ for base in type(thing).__mro__)
    return [
        module if package == "runner" else package,
        *(b for b in bases if b.startswith("runner.")),
    ]


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


@cache
def _files_of(name: str) -> list[Path]:
    spec = find_spec(name)
    if spec is None:
        raise ModuleNotFoundError(name)
    if folders := spec.submodule_search_locations:
        return [file for folder in folders for file in Path(folder).rglob("*.py")]
    return [Path(str(spec.origin))]


@cache
def _parse(file: Path) -> tuple[str, list[Path]]:
    """Returns the digest of a file's code, and the files of this package that it imports."""
    tree = ast.parse(file.read_bytes())
    places = (PACKAGE.joinpath(*name.split(".")[1:]) for name in _our_imports(tree.body))
    files = (one for place in places for one in (place.with_suffix(".py"), place / "__init__.py"))
    return of_values(file.name, ast.dump(tree)), [one for one in files if one.is_file()]


def _our_imports(statements: Iterable[ast.AST]) -> Iterator[str]:
    """Names that may be modules. Imports for the type checker alone do not count."""
    for node in statements:
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [alias.name for alias in node.names]
            if module := getattr(node, "module", None):
                names = [module, *(f"{module}.{name}" for name in names)]
            yield from (name for name in names if name.startswith("runner."))
        elif not isinstance(node, ast.expr) and not _is_for_type_checking(node):
            yield from _our_imports(ast.iter_child_nodes(node))


def _is_for_type_checking(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING"

"""Reads a small file of weights into f32 arrays, where torch may not be installed."""

import io
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors

# NumPy has no bf16, so those values are read as integers.
DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
STORAGES = {
    "DoubleStorage": "F64",
    "FloatStorage": "F32",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
}
LEGACY_HEADERS = 3  # pickles before the content: a magic number, a version and the system


class _View(NamedTuple):
    """A tensor in one of torch's files."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _StateUnpickler(pickle.Unpickler):
    """Builds only dicts and `_View`s, so a file cannot make it run other code."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self.dtypes: dict[str, str] = {}  # by storage

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _View(*arguments[:4])
        if module == "torch" and name in STORAGES:
            return STORAGES[name]
        raise pickle.UnpicklingError(f"it holds a {module}.{name}, and not just float tensors")

    def persistent_load(self, reference: Any) -> str:
        _, dtype, storage, *_ = reference
        self.dtypes[storage] = dtype
        return str(storage)


def read_arrays(file: Path) -> dict[str, np.ndarray]:
    """Takes a safetensors file, or a state dict that `torch.save` wrote."""
    if file.suffix == ".safetensors":
        return {
            name: _in_f32(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])
            for name, tensor in safetensors.deserialize(file.read_bytes())
        }
    views, storages = _read_archive(file) if zipfile.is_zipfile(file) else _read_legacy(file)
    arrays = {}
    for name, view in views.items():
        values = storages[view.storage]
        strides = [values.itemsize * stride for stride in view.strides]
        offset = values.itemsize * view.offset
        arrays[name] = np.ndarray(view.shape, values.dtype, values, offset, strides).copy()
    return arrays


def _read_archive(file: Path) -> tuple[dict[str, _View], dict[str, np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]
        unpickler = _StateUnpickler(io.BytesIO(archive.read(f"{root}/data.pkl")))
        views = unpickler.load()
        storages = {
            key: _in_f32(archive.read(f"{root}/data/{key}"), dtype)
            for key, dtype in unpickler.dtypes.items()
        }
    return views, storages


def _read_legacy(file: Path) -> tuple[dict[str, _View], dict[str, np.ndarray]]:
    """Reads the format that torch wrote before version 1.6."""
    stream = io.BytesIO(file.read_bytes())
    for _ in range(LEGACY_HEADERS):
        _StateUnpickler(stream).load()
    unpickler = _StateUnpickler(stream)
    views, storages = unpickler.load(), {}
    for key in _StateUnpickler(stream).load():
        count, dtype = int.from_bytes(stream.read(8), "little"), unpickler.dtypes[key]
        storages[key] = _in_f32(stream.read(count * np.dtype(DTYPES[dtype]).itemsize), dtype)
    return views, storages


def _in_f32(content: bytes, dtype: str) -> np.ndarray:
    values = np.frombuffer(content, DTYPES[dtype])
    if dtype == "BF16":  # the upper half of an f32
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)

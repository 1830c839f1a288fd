"""torch.export's programs, from which the `fx` and `onnx` forms both start."""

import json
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from runner.core.errors import RunnerError
from runner.networks.calling import argument_names, forward, is_plain
from runner.plugins import Conversion


class _TaskOutputs(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, names: tuple[str, ...]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, **inputs: torch.Tensor) -> Any:
        outputs = forward(self.network, inputs)
        found = tuple(getattr(outputs, name) for name in self.names)
        return found if len(found) > 1 else found[0]


def module_path(traced: str) -> str:
    """Converts a module's path in the exported program to its path in the network."""
    return traced.partition(".")[2]


def export_network(network: Any, conversion: Conversion) -> ExportedProgram:
    taken = conversion.example if is_plain(network) else argument_names(network)
    names = [name for name in conversion.example if name in taken]
    return export(_TaskOutputs(network, conversion.output_names).eval(), names, conversion)


def export(
    module: torch.nn.Module, names: list[str], conversion: Conversion, device: str = "cpu"
) -> ExportedProgram:
    example = {name: torch.from_numpy(conversion.example[name]).to(device) for name in names}
    shapes = torch.export.ShapesCollection()
    for tensor in example.values():
        shapes[tensor] = dict.fromkeys((0, 1) if conversion.has_length else (0,), Dim.DYNAMIC)
    with torch.no_grad():
        program = torch.export.export(module, (), example, dynamic_shapes=shapes)
    # They would be pickled on saving, and the guards made from them fail on keyword inputs.
    program.example_inputs = None
    return program


def input_names(program: ExportedProgram) -> list[str]:
    return list(map(str, program.graph_signature.user_inputs))


def load(file: Path) -> ExportedProgram:
    """torch would unpickle parts that we never write, so a file that has any is refused."""
    with zipfile.ZipFile(file) as archive:
        for part in archive.infolist():
            is_listing = part.filename.endswith("_config.json")
            payloads = json.loads(archive.read(part))["config"].values() if is_listing else ()
            is_code = part.filename.endswith((".pt", ".so")) and part.file_size > 0
            if is_code or any(payload["use_pickle"] for payload in payloads):
                raise RunnerError(f"{file} holds pickled objects. Delete it, and run again.")
    return torch.export.load(file)

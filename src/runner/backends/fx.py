"""Compresses the graph that torch.export captures, on the job's device."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.core.hardware import use_exact_cuda
from runner.plugins import Backend, Inputs, Outputs
from runner.scopes import Node

PROGRAM_FILE = "model.pt2"
ARITHMETIC = ("add", "sub", "mul", "div")


class FX(Backend):
    kept_in = "fx"
    uses_device = True

    def convert(self, network: Any, folder: Path) -> None:
        from runner.backends.programs import export_network

        _write(export_network(network, self.conversion), folder)

    def load(self, folder: Path) -> Any:
        use_exact_cuda()
        return _on_device(_read(folder), self.conversion.device).module(check_guards=False)

    def save(self, model: Any, folder: Path) -> None:
        from runner.backends.programs import export

        _write(export(model, _input_names(model), self.conversion, self.conversion.device), folder)

    def adapt_inputs(self, model: Any, inputs: Inputs) -> Any:
        import torch

        device = self.conversion.device
        return {name: torch.from_numpy(inputs[name]).to(device) for name in _input_names(model)}

    def outputs(self, model: Any, batches: Sequence[Inputs]) -> list[Outputs]:
        import torch

        named = []
        for inputs in batches:
            with torch.no_grad():
                returned = model(**self.adapt_inputs(model, inputs))
            tensors = [returned] if torch.is_tensor(returned) else returned
            arrays = [tensor.cpu().numpy() for tensor in tensors]
            named.append(dict(zip(self.conversion.output_names, arrays, strict=True)))
        return named

    def default_outputs(self, saved: Path, batches: Sequence[Inputs]) -> list[Outputs]:
        on_cpu = FX(replace(self.conversion, device="cpu"))
        return on_cpu.outputs(_read(saved).module(), batches)

    def nodes(self, model: Any) -> list[Node]:
        from runner.backends.programs import module_path

        nodes = []
        for node in model.graph.nodes:
            if str(node.target).startswith("aten."):
                function = str(node.target).split(".")[1]
                path, _ = list((node.meta.get("nn_module_stack") or {"": ("", "")}).values())[-1]
                nodes.append(
                    Node(node.name, module_path(path), function, _is_float(node, function))
                )
        return nodes

    def export(self, saved: Path, folder: Path) -> None:
        import openvino as ov

        from runner.backends.int8_weights import store_weights_as_int8
        from runner.backends.programs import input_names
        from runner.backends.tracing import name_ports
        from runner.runtime.openvino import save_ir

        program = _read(saved)
        model = ov.convert_model(program)
        name_ports(model, [*input_names(program), *self.conversion.output_names])
        save_ir(store_weights_as_int8(model), folder)


def _read(folder: Path) -> Any:
    import torch.ao.quantization.fx._decomposed  # noqa: F401 (registers the quantizing operations)

    from runner.backends import programs

    return programs.load(folder / PROGRAM_FILE)


def _write(program: Any, folder: Path) -> None:
    import torch

    torch.export.save(_on_device(program, "cpu"), folder / PROGRAM_FILE)


def _is_float(node: Any, function: str) -> bool:
    """NNCF takes every edge of an FX graph for a float tensor, be it a mask or a size."""
    import torch

    inputs = [source.meta.get("val") for source in node.all_input_nodes]
    tensors = [node.meta.get("val"), *(inputs if function.strip("_") in ARITHMETIC else ())]
    return not any(isinstance(value, torch.SymInt) for value in inputs) and all(
        value.is_floating_point() for value in tensors if isinstance(value, torch.Tensor)
    )


def _on_device(program: Any, device: str) -> Any:
    from torch.export.passes import move_to_device_pass

    return move_to_device_pass(program, device)


def _input_names(model: Any) -> list[str]:
    return [str(node.target) for node in model.graph.nodes if node.op == "placeholder"]

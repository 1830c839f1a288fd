"""Compresses the OpenVINO IR itself."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.core.files import clone_or_copy
from runner.plugins import Backend, Inputs, Outputs
from runner.runtime import ports
from runner.scopes import Node


class OpenVINO(Backend):
    takes_generative = True
    for_several_graphs = "runner.backends.openvino_graphs:OpenVINOGraphs"

    def convert(self, network: Any, folder: Path) -> None:
        from runner.backends.tracing import trace_to_ir

        trace_to_ir(network, self.conversion, folder)

    def load(self, folder: Path) -> Any:
        from runner.runtime.openvino import read_ir

        return read_ir(folder)

    def save(self, model: Any, folder: Path) -> None:
        from runner.runtime.openvino import save_ir

        save_ir(model, folder)

    def copy(self, model: Any) -> Any:
        return model.clone()

    def adapt_inputs(self, model: Any, inputs: Inputs) -> Any:
        from runner.runtime.openvino import input_shapes

        return ports.feed(input_shapes(model), inputs)

    def outputs(self, model: Any, batches: Sequence[Inputs]) -> list[Outputs]:
        from runner.measure.saturation import ideal_outputs

        return ideal_outputs(model, batches)

    def nodes(self, model: Any) -> list[Node]:
        from runner.backends.layer_names import NODE_NAME

        names = (op.get_friendly_name() for op in model.get_ops() if op.get_input_size())
        found = (NODE_NAME.match(name) for name in names)
        return [Node(match.string, match[1] or "", match[2]) for match in found if match]

    def export(self, saved: Path, folder: Path) -> None:
        for file in saved.glob("openvino_model.*"):
            clone_or_copy(file, folder / file.name)

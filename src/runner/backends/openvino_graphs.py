"""The OpenVINO backend for a model that is several graphs, such as an encoder and a decoder."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import openvino as ov

from runner.backends.openvino import OpenVINO
from runner.backends.tracing import export_with_optimum
from runner.config import RuntimeConfig
from runner.core.files import clone_or_copy
from runner.data.batching import Stream
from runner.measure.saturation import ideal_runtime
from runner.plugins import Conversion, Inputs, Outputs
from runner.plugins.backend import Change
from runner.runtime.openvino import Runtime, save_ir
from runner.runtime.predictor import Predictor
from runner.runtime.saved_model import SavedModel
from runner.scopes import Operation

Graphs = dict[str, ov.Model]
MODULE = "__module."  # starts the name of a node that came from a torch module


class OpenVINOGraphs(OpenVINO):
    """A model in this form is a dict of graphs. The predictor says how they work together."""

    def __init__(self, conversion: Conversion, predictor: Predictor) -> None:
        super().__init__(conversion)
        self._predictor = predictor

    def convert(self, network: Any, folder: Path) -> None:
        """The folder gets the preprocessor too, since a pipeline opens it as a whole."""
        task = f"{self.conversion.export_task}-with-past"
        export_with_optimum(
            network, replace(self.conversion, export_task=task, stateful=True), folder
        )
        saved = SavedModel(folder)
        for name, path in self._predictor.graphs.items():
            if path:  # it was traced alone, so its nodes lack the start of their modules' paths
                graph = saved.read(name)
                for node in graph.get_ops():
                    own = node.get_friendly_name()
                    node.set_friendly_name(own.replace(MODULE, f"{MODULE}{path}.", 1))
                saved.replace(name, graph)
        self._predictor.save(folder)

    def load(self, folder: Path) -> Graphs:
        return {name: SavedModel(folder).read(name) for name in self._predictor.graphs}

    def save(self, model: Graphs, folder: Path) -> None:
        for name, graph in model.items():
            save_ir(graph, folder, f"openvino_{name}_model.xml")

    def outputs(self, model: Graphs, batches: Sequence[Inputs]) -> list[Outputs]:
        engines = {name: ideal_runtime(graph) for name, graph in model.items()}
        return [self._predictor.run_graphs(engines, batch) for batch in batches]

    def changed(self, model: Graphs, batches: Stream, change: Change) -> Graphs:
        settings = RuntimeConfig(precision="auto", threads=None)
        engines = {name: Runtime(graph, settings) for name, graph in model.items() if batches}
        # They are kept, since an algorithm reads them several times, and each took a whole run.
        inputs = [self._predictor.calibration_inputs(engines, batch) for batch in batches]
        engines.clear()
        changed = {}
        for name, graph in model.items():
            adapted = [self.adapt_inputs(graph, batch) for batch in inputs]
            changed[name] = change(name, graph, Stream(dict, adapted, in_threads=False))
        return changed

    def operations_in(self, graph: ov.Model, chosen: Collection[Operation]) -> list[Operation]:
        modules = {node.module for node in self.nodes(graph)}
        return [operation for operation in chosen if operation.module in modules]

    def export(self, saved: Path, folder: Path) -> None:
        for file in SavedModel(saved).files:
            clone_or_copy(file, folder / file.name)

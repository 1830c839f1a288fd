"""Compresses an ONNX graph, which ONNX Runtime can also score and time."""

import ast
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.config import RuntimeConfig
from runner.plugins import Backend, Engine, Inputs, Outputs
from runner.runtime import ports
from runner.scopes import Node

MODEL_FILE = "model.onnx"
OPSET = 21  # the first with int4
# protobuf cannot hold 2 GB, so a larger model keeps its weights in a file beside it.
ONE_FILE_BYTES = 1_500_000_000
# torch's exporter lists the modules around a node, and their classes. Each ends with the call.
PATHS, CLASSES = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy"


class ONNX(Backend):
    kept_in = "onnx"
    engines = ("onnxruntime",)
    takes_generative = True

    def convert(self, network: Any, folder: Path) -> None:
        import torch

        from runner.backends import decoders, programs

        if self.conversion.generates:
            program, inputs, outputs = decoders.export_decoder(network, self.conversion.example)
        else:
            program = programs.export_network(network, self.conversion)
            inputs, outputs = programs.input_names(program), list(self.conversion.output_names)
        exported: Any = torch.onnx.export(
            program, input_names=inputs, output_names=outputs, opset_version=OPSET, verbose=False
        )
        model = exported.model_proto
        _restore_layer_names(model, network)
        for node in model.graph.node:
            # The rest holds stack traces, and so the paths of this machine.
            kept = [entry for entry in node.metadata_props if entry.key in (PATHS, CLASSES)]
            del node.metadata_props[:]
            node.metadata_props.extend(kept)
        self.save(model, folder)

    def load(self, folder: Path) -> Any:
        import onnx

        return onnx.load(folder / MODEL_FILE)

    def save(self, model: Any, folder: Path) -> None:
        import onnx

        _make_activations_unsigned(model)
        is_large = sum(tensor.ByteSize() for tensor in model.graph.initializer) > ONE_FILE_BYTES
        onnx.save(
            self.copy(model) if is_large else model,  # saving takes the weights out of it
            folder / MODEL_FILE,
            save_as_external_data=is_large,
            location=f"{MODEL_FILE}.data",
        )

    def adapt_inputs(self, model: Any, inputs: Inputs) -> Any:
        shapes = {
            port.name: [axis.dim_value or None for axis in port.type.tensor_type.shape.dim]
            for port in model.graph.input
        }
        return ports.feed(shapes, inputs)

    def outputs(self, model: Any, batches: Sequence[Inputs]) -> list[Outputs]:
        from runner.runtime.onnx_runtime import OnnxRuntime

        with tempfile.TemporaryDirectory() as folder:
            self.save(model, Path(folder))
            engine = OnnxRuntime(Path(folder) / MODEL_FILE, threads=None, as_written=True)
            return [engine.infer(engine.adapt(inputs)) for inputs in batches]

    def default_outputs(self, saved: Path, batches: Sequence[Inputs]) -> list[Outputs]:
        from runner.runtime.onnx_runtime import OnnxRuntime

        engine = OnnxRuntime(saved / MODEL_FILE, threads=None)
        return [engine.infer(engine.adapt(inputs)) for inputs in batches]

    def nodes(self, model: Any) -> list[Node]:
        return [found for found in map(_origin, model.graph.node) if found]

    def engine(self, saved: Path, settings: RuntimeConfig) -> Engine:
        from runner.runtime.onnx_runtime import OnnxRuntime

        return OnnxRuntime(saved / MODEL_FILE, settings.threads)

    def export(self, saved: Path, folder: Path) -> None:
        import openvino as ov

        from runner.backends.decoders import make_stateful
        from runner.backends.int8_weights import store_weights_as_int8
        from runner.runtime.openvino import save_ir

        model = ov.convert_model(saved / MODEL_FILE)
        if self.conversion.stateful:
            make_stateful(model)
        save_ir(store_weights_as_int8(model), folder)


def _make_activations_unsigned(model: Any) -> None:
    """Turns each int8 zero point into a uint8 one, in place and with the same outputs.

    ONNX Runtime's default optimizations make this change too, but get it wrong after a Reshape,
    and then refuse the graph.
    """
    import onnx

    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    types = {value.name: value.type.tensor_type for value in model.graph.value_info}
    for node in model.graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] not in constants:
            zero_point = constants.get(node.input[-1])
            if zero_point and zero_point.data_type == onnx.TensorProto.INT8:
                shifted = (onnx.numpy_helper.to_array(zero_point).astype("i2") + 128).astype("u1")
                zero_point.CopyFrom(onnx.numpy_helper.from_array(shifted, zero_point.name))
                if node.output[0] in types:
                    types[node.output[0]].elem_type = onnx.TensorProto.UINT8


def _origin(node: Any) -> Node | None:
    from runner.backends.programs import module_path

    notes = {entry.key: entry.value for entry in node.metadata_props}
    paths, classes = (ast.literal_eval(notes.get(key, "[]")) for key in (PATHS, CLASSES))
    if len(paths) < 2 or not classes[-1].startswith("aten."):
        return None
    return Node(node.name, module_path(paths[-2]), classes[-1].split(".")[1])


def _restore_layer_names(model: Any, network: Any) -> None:
    """A convolution takes the place of the batch norm that is folded into it."""
    import onnx

    from runner.backends.layer_names import LayerFinder

    finder = LayerFinder(network)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type in ("Conv", "Gemm") and node.input[1] in weights:
            weight, origin = onnx.numpy_helper.to_array(weights[node.input[1]]), _origin(node)
            if path := finder.find(weight, origin.module if origin else None):
                call = "convolution" if node.op_type == "Conv" else "linear"
                del node.metadata_props[:]
                node.metadata_props.add(key=PATHS, value=repr([f"network.{path}", call]))
                node.metadata_props.add(key=CLASSES, value=repr([f"aten.{call}.default"]))

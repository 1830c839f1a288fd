"""Gives 7 bits to a table of tokens that is the output layer too. NNCF leaves it 8."""

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from runner.measure.graph import constants_of, owners


def halve_tied_tables(model: ov.Model) -> None:
    """Rewrites the model in place, so that the output layer's sums cannot saturate."""
    for table in constants_of(model.get_ops(), ["i8"]):
        layers = {layer.get_type_name() for layer in owners(table)}
        if layers != {"Gather", "MatMul"} or np.abs(table.get_data().astype("i2")).max() <= 64:
            continue
        (converted,) = table.output(0).get_target_inputs()
        for reader in converted.get_node().output(0).get_target_inputs():
            scale = reader.get_node().input(1)
            doubled = 2 * scale.get_source_output().get_node().get_data()
            scale.replace_source_output(ops.constant(doubled).output(0))
        halved = ops.constant(np.round(table.get_data() / np.float32(2)).astype(np.int8))
        converted.replace_source_output(halved.output(0))

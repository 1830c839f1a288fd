"""Has OpenVINO compute convolutions on small feature maps in float. Their weights stay int8.

With AMX, OpenVINO crashes on int8 convolutions with a dynamic shape (its issue 37577). The reports
are of feature maps of 2 x 2 or less, and the same networks run at 3 x 3.
"""

import math

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from runner.measure.saturation import int8_convolutions
from runner.plugins import Inputs
from runner.runtime import ports
from runner.runtime.openvino import input_shapes

FEWEST_POSITIONS = 9
LARGEST_FLOAT = float(np.finfo(np.float32).max)


def small_maps_to_float(model: ov.Model, shortest_row: Inputs) -> int:
    """Rewrites the model in place, and returns the number of convolutions rewritten."""
    if not int8_convolutions(model):
        return 0
    static, inputs = model.clone(), ports.feed(input_shapes(model), shortest_row)
    static.reshape({name: list(array.shape) for name, array in inputs.items()})
    pairs = zip(int8_convolutions(model), int8_convolutions(static), strict=True)
    small = [convolution for convolution, shaped in pairs if _may_be_small(shaped)]
    for convolution in small:
        # This changes no weight. It hides the pattern by which OpenVINO chooses an int8 kernel.
        kernel = ops.clamp(convolution.input_value(1), -LARGEST_FLOAT, LARGEST_FLOAT)
        convolution.input(1).replace_source_output(kernel.output(0))
    return len(small)


def _may_be_small(convolution: ov.Node) -> bool:
    feature_map = list(convolution.get_output_partial_shape(0))[2:]
    return math.prod(axis.get_min_length() for axis in feature_map) < FEWEST_POSITIONS

"""Our one use of OpenVINO's private API. The int8 counts in tests/test_joint.py cover it."""

import openvino as ov
from openvino._offline_transformations import compress_quantize_weights_transformation


def store_weights_as_int8(model: ov.Model) -> ov.Model:
    """Folds each FakeQuantize on a weight into an int8 constant and its scale."""
    compress_quantize_weights_transformation(model)
    return model

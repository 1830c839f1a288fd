"""Synthetic sublayers as OpenVINO IR, built directly, since tracing each size would take minutes.

They have the operations and the quantizers of an exported sublayer, and random weights.
"""

import numpy as np
import openvino as ov
from openvino import opset13 as ops

RANGE = 4.0  # of every quantized activation


class SyntheticSublayer:
    def __init__(self, features: int, *, int8: bool, float_attention: bool) -> None:
        self._features, self._int8, self._float_attention = features, int8, float_attention
        self._random = np.random.default_rng(0)

    def inputs(self, rows: int, tokens: int) -> dict[str, np.ndarray]:
        states = self._random.standard_normal((rows, tokens, self._features), np.float32)
        return {"states": states, "mask": np.zeros((rows, 1, 1, tokens), np.float32)}

    def stack(self, depth: int, width: int, head_size: int | None, *, gated: bool) -> ov.Model:
        """Builds `depth` attention sublayers or, with no head size, feed-forward ones."""
        first = states = ops.parameter([-1, -1, self._features], np.float32, name="states")
        mask = ops.parameter([-1, 1, 1, -1], np.float32, name="mask")
        for _ in range(depth):
            inputs = self._quantized(states)
            if head_size:
                inner = self._attention(inputs, mask, width, head_size)
            elif gated:
                both = ops.split(self._linear(inputs, 2 * width), np.int64(-1), 2)
                inner = ops.multiply(ops.gelu(both.output(0), "erf"), both.output(1))
            else:
                inner = ops.gelu(self._linear(inputs, width), "erf")
            added = ops.add(self._linear(self._quantized(inner), self._features), states)
            normed = ops.mvn(added, np.array([-1]), True, 1e-12, "inside_sqrt")
            states = ops.add(ops.multiply(normed, 1 + self._vector(normed)), self._vector(normed))
        return ov.Model([ops.gather(states, np.int64(-1), np.int64(1))], [first, mask])

    def _attention(self, inputs: ov.Node, mask: ov.Node, width: int, head_size: int) -> ov.Node:
        by_head = np.array([0, 2, 1, 3])
        query, key, value = (self._linear(inputs, width) for _ in range(3))
        if not self._float_attention:
            query, key = (self._quantized(one, signed=True) for one in (query, key))
        split = np.array([0, 0, width // head_size, head_size])
        heads = (
            ops.transpose(ops.reshape(one, split, True), by_head) for one in (query, key, value)
        )
        mixed = ops.scaled_dot_product_attention(*heads, mask)
        return ops.reshape(ops.transpose(mixed, by_head), np.array([0, 0, width]), True)

    def _linear(self, inputs: ov.Node, outputs: int) -> ov.Node:
        features = inputs.get_output_partial_shape(0)[2].get_length()
        values = self._random.integers(-64, 64, (outputs, features), np.int8)
        scales = np.full((outputs, 1), features**-0.5 / 64, np.float32)
        if self._int8:
            weight = ops.multiply(ops.convert(ops.constant(values), ov.Type.f32), scales)
        else:
            weight = ops.constant(values * scales)
        product = ops.matmul(inputs, weight, False, True)
        return ops.add(product, self._vector(product))

    def _quantized(self, values: ov.Node, *, signed: bool = False) -> ov.Node:
        if not self._int8:
            return values
        low, high = (-RANGE, RANGE * 127 / 128) if signed else (-RANGE, RANGE * 155 / 100)
        limits = [np.float32(limit) for limit in (low, high, low, high)]
        return ops.fake_quantize(values, *limits, 256)

    def _vector(self, like: ov.Node) -> np.ndarray:
        features = like.get_output_partial_shape(0)[2].get_length()
        return self._random.standard_normal((1, 1, features), np.float32) / 10

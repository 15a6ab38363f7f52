"""Reads the quantizers of a QDQ model."""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
MOVERS = ("Concat", "Flatten", "MaxPool", "Reshape", "Transpose")


@dataclass
class Quantizer:
    scale: np.ndarray
    zero_point: np.ndarray
    axis: int | None  # None when there is one scale
    stored: np.ndarray | None  # a weight's integers

    @property
    def levels_below_zero(self):
        """The same for an int8 grid and its uint8 twin."""
        return self.zero_point.astype(int) - np.iinfo(self.zero_point.dtype).min


def quantizers(model):
    """By the name of each DequantizeLinear's output."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    found = {}
    for node in (node for node in model.graph.node if node.op_type == "DequantizeLinear"):
        values, scale = stored.get(node.input[0]), stored[node.input[1]]
        zeros = np.zeros(scale.shape, np.uint8 if values is None else values.dtype)
        zero_point = stored[node.input[2]] if len(node.input) > 2 else zeros
        axis = {a.name: helper.get_attribute_value(a) for a in node.attribute}.get("axis", 1)
        found[node.output[0]] = Quantizer(scale, zero_point, axis if scale.size > 1 else None, values)
    return found


def layer_inputs(model):
    """For each layer, the quantizer or None of each input, seen through operators that move data."""
    found = quantizers(model)
    for node in model.graph.node:
        if node.op_type in MOVERS and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]]
    layers = (node for node in model.graph.node if node.op_type in LAYERS)
    return {node.name: [found.get(name) for name in node.input] for node in layers}

"""Reads a downloaded model: what is quantized, and with which types and scales."""

from dataclasses import dataclass

import numpy as np
import onnx
from builders import run, sqnr_db
from harness import Quantized
from onnx import helper, numpy_helper


@dataclass
class Quantizer:
    dtype: str
    scale: np.ndarray
    zero_point: np.ndarray
    attributes: dict
    levels: np.ndarray | None  # of a stored tensor


class Qdq:
    """A quantize job's result, which must pass the ONNX checker."""

    def __init__(self, quantized):
        self.bytes, self.report = quantized.model, quantized.report
        self.model = onnx.load_from_string(self.bytes)
        onnx.checker.check_model(self.model, full_check=True)
        graph = self.model.graph
        self.nodes = {node.name: node for node in graph.node}
        self.producers = {name: node for node in graph.node for name in node.output}
        self.stored = {tensor.name: tensor for tensor in graph.initializer}
        self.types = [node.op_type for node in graph.node]
        self.warnings = {warning["code"]: warning["detail"] for warning in self.report["warnings"]}
        self.layers = {layer["name"]: layer for layer in self.report["layers"]}

    @classmethod
    def of_file(cls, content):
        """For a model that came with no report."""
        return cls(Quantized(content, {"warnings": [], "layers": []}, {}))

    def array(self, name):
        return numpy_helper.to_array(self.stored[name]) if name in self.stored else None

    def _quantizer(self, node):
        zero_point = self.stored[node.input[2]]
        return Quantizer(
            onnx.TensorProto.DataType.Name(zero_point.data_type).lower(),
            self.array(node.input[1]),
            numpy_helper.to_array(zero_point).astype(np.float32),
            {item.name: helper.get_attribute_value(item) for item in node.attribute},
            self.array(node.input[0]),
        )

    def input(self, node, slot=0):
        """How the node's input is quantized, or None."""
        source = self.producers.get(self.nodes[node].input[slot])
        while source is not None and source.op_type == "Sum":
            source = self.producers.get(source.input[0])
        quantized = source is not None and source.op_type == "DequantizeLinear"
        return self._quantizer(source) if quantized else None

    def weight(self, node):
        return self.input(node, 1)

    def output(self, node):
        """How the node's own output is quantized, or None."""
        for reader in self.nodes.values():
            if reader.op_type == "QuantizeLinear" and reader.input[0] == self.nodes[node].output[0]:
                return self._quantizer(reader)
        return None

    def quantized_layers(self):
        kinds = ("Conv", "ConvTranspose", "Gemm", "MatMul")
        layers = (name for name, node in self.nodes.items() if node.op_type in kinds)
        return {name for name in layers if self.weight(name)}

    def sqnr_db(self, reference, arrays, fused=False):
        """Of the worst output."""
        expected, actual = run(reference, arrays), run(self.bytes, arrays, fused)
        return min(sqnr_db(expected[name], actual[name]) for name in expected)


PLAIN = {"method": "minmax", "rounding": "nearest", "bias_correction": "none", "check": False}


class Case:
    """A model, calibrated on some data."""

    def __init__(self, daemon, model, data, **options):
        self.daemon, self.model, self.data = daemon, model, data
        self.calibration = daemon.calibrate(model, data, **options)

    def quantize(self, **recipe):
        return Qdq(self.daemon.quantize(self.calibration, **recipe))

    def plain(self, **recipe):
        """With no refinement and no search, unless the recipe asks."""
        return self.quantize(**(PLAIN | recipe))

    def ranges(self, **recipe):
        return self.daemon.ranges(self.calibration, **recipe)

    def refusal(self, **recipe):
        return self.daemon.failure(self.daemon.start_quantize(self.calibration, **recipe))

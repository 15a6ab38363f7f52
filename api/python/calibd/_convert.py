"""Turns a module that was trained with fake quantization into a QDQ model with the same scales."""

import ast
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxscript.optimizer
import torch
from onnxscript import ir

from calibd._client import Calibration, Client
from calibd._errors import Json
from calibd._fake_quant import FakeQuantization
from calibd._results import Bound, Quantized
from calibd._torch import evaluating, export

WEIGHTED_OPERATORS = ("Conv", "Gemm", "MatMul")

# Training has done what these would do, and they would move the weights off their trained grid.
AS_TRAINED: Json = {
    "rounding": "nearest",
    "bias_correction": "none",
    "smooth_quant": False,
    "equalize": False,
}


def _layer_of(node: Any) -> str | None:
    """The innermost module that the exporter says a node came from."""
    scopes = node.metadata_props.get("pkg.torch.onnx.name_scopes")
    return str(ast.literal_eval(scopes)[-2]) if scopes else None


def _branches(value: Any) -> bool:
    """Whether a value, or what it was made of since the last layer, has a second reader."""
    if sum(reader.op_type != "Shape" for reader in value.consumers()) > 1:
        return True
    source = value.producer()
    if source is None or source.op_type in WEIGHTED_OPERATORS:
        return False
    return any(map(_branches, source.inputs if source.op_type == "Concat" else source.inputs[:1]))


def _give_own_input(node: Any) -> None:
    """Keeps a skip connection from reading the quantized value, as it did not in training.

    A Sum of one term is a copy that the daemon neither removes nor moves quantizers through.
    """
    copy = ir.node("Sum", node.inputs[:1], name=f"{node.name}_branch")
    copy.outputs[0].name = f"{node.name}_input"
    node.prepend(copy)
    node.replace_input_with(0, copy.outputs[0])


def _untrained(calibration: Calibration, recipe: Json) -> list[str]:
    """The activations that the daemon would quantize for speed, with scales of their own."""
    planned = calibration.compute_ranges(**recipe)
    trained = [planned.qparams[name] for name in recipe["ranges"]]
    return [name for name in planned.ranges if planned.qparams[name] not in trained]


@dataclass(frozen=True)
class Conversion:
    client: Client
    recipe: Json  # what the ranges were computed with
    ranges: Mapping[str, tuple[Bound, Bound]]  # of each trained layer's input, by the layer's name
    input_compatible: bool

    def run(self, fakes: FakeQuantization, batch: Mapping[str, torch.Tensor]) -> Quantized:
        """`batch` is the example for the export, and what the daemon checks the result on."""
        with tempfile.TemporaryDirectory() as folder, evaluating(fakes.module), fakes.frozen():
            # The exporter's fusions would lose track of which module each node came from.
            program = export(fakes.module, batch, optimize=False)
            onnxscript.optimizer.fold_constants(program.model)
            onnxscript.optimizer.remove_unused_nodes(program.model)
            nodes = self._trained_nodes(program.model.graph)
            for node in [node for node in nodes if _branches(node.inputs[0])]:
                _give_own_input(node)
            program.save(Path(folder, "model.onnx"))
            calibration = self.client.create_calibration(Path(folder, "model.onnx"))
        # Only an integer output gets its range here. An observer that averages extremes would clip
        # it, because it would see single samples and not a training step's batch.
        recipe = self.recipe | AS_TRAINED | {"method": "minmax"}
        recipe["only_scope"] = {"names": [node.name for node in nodes]}
        recipe["ranges"] = {
            node.inputs[0].name: self.ranges[str(_layer_of(node))] for node in nodes
        }
        calibration.partial_fit(batch)
        overrides = {name: {"dtype": "float"} for name in _untrained(calibration, recipe)}
        return calibration.quantize(
            **recipe, overrides=overrides, input_compatible=self.input_compatible
        )

    def _trained_nodes(self, graph: Any) -> list[Any]:
        weighted = (node for node in graph if node.op_type in WEIGHTED_OPERATORS)
        nodes = [node for node in weighted if _layer_of(node) in self.ranges]
        if not nodes:
            raise ValueError("forward() calls none of the layers that were trained")
        return nodes

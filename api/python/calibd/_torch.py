"""Exports torch modules to ONNX."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode for a while; afterwards each submodule is as it was."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


def name_inputs(module: torch.nn.Module, batch: Any) -> dict[str, torch.Tensor]:
    """Picks `forward`'s arguments out of a tensor, tuple or dict, in the signature's order."""
    parameters = inspect.signature(module.forward).parameters
    if not isinstance(batch, Mapping):
        values = batch if isinstance(batch, (tuple, list)) else (batch,)
        batch = dict(zip(parameters, values, strict=False))
    named = {name: torch.as_tensor(batch[name]) for name in parameters if name in batch}
    if not named:
        raise ValueError(f"forward({', '.join(parameters)}) takes none of {', '.join(batch)}")
    return named


def inputs_of_batch(module: torch.nn.Module, batch: Any) -> dict[str, torch.Tensor]:
    """The same for a training batch, which also holds labels."""
    if isinstance(batch, Mapping):
        batch = {name: batch[name] for name in batch if name not in ("label", "labels")}
    elif isinstance(batch, (tuple, list)):
        parameters = inspect.signature(module.forward).parameters.values()
        required = [p for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
        batch = batch[: max(1, len(required))]
    return name_inputs(module, batch)


def _free_axes(tensor: torch.Tensor) -> dict[int, Any]:
    """The batch axis, and the length of what looks like tokens."""
    count = 1 if tensor.is_floating_point() else 2
    return dict.fromkeys(range(min(count, tensor.dim())), torch.export.Dim.AUTO)


def export(module: torch.nn.Module, example_inputs: Any, *, optimize: bool = True) -> Any:
    """Returns a torch.onnx.ONNXProgram whose inputs are named after `forward`'s parameters."""
    if example_inputs is None:
        raise ValueError("exporting a torch module needs example_inputs: one batch for forward()")
    inputs = name_inputs(module, example_inputs)
    weight = next(module.parameters(), torch.empty(0))
    for name, tensor in inputs.items():
        dtype = weight.dtype if tensor.is_floating_point() else tensor.dtype
        inputs[name] = tensor.to(weight.device, dtype)
    # The exporter would fix an axis whose example has size 1.
    if all(tensor.shape[:1] == (1,) for tensor in inputs.values()):
        inputs = {name: torch.cat([tensor, tensor]) for name, tensor in inputs.items()}
    with evaluating(module):
        return torch.onnx.export(
            module,
            kwargs=inputs,
            input_names=list(inputs),
            dynamic_shapes={name: _free_axes(tensor) for name, tensor in inputs.items()},
            dynamo=True,
            optimize=optimize,
            verbose=False,
        )

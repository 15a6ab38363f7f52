"""Fake quantization by hooks, so that a module keeps its own classes and state_dict."""

import difflib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from calibd._errors import Json
from calibd._results import QParams

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
LAYERS = (*CONVOLUTIONS, nn.Linear)
NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
BITS = {"uint8": 8, "int8": 8, "uint4": 4, "int4": 4, "uint16": 16, "int16": 16}
SMALLEST = 1e-12


@dataclass(frozen=True)
class QConfig:
    """The grids to train for. Weights are always symmetric.

    `reduce_range` gives up one bit of the activations, and `reduce_weight_range` one of the
    weights. By default they give it up where x86 kernels without VNNI would overflow.
    """

    activations: str = "uint8"
    weights: str = "int8"
    per_channel: bool = True
    symmetric: bool = False
    reduce_range: bool = False
    reduce_weight_range: bool | None = None

    def __post_init__(self) -> None:
        if self.activations not in BITS:
            raise ValueError(f"activations must be one of {', '.join(BITS)}")
        if self.weights not in ("int8", "int4"):
            raise ValueError("weights must be int8 or int4")

    @property
    def activation_levels(self) -> tuple[int, int]:
        """Where QuantizeLinear saturates: at the type's ends, whatever range the scale is for."""
        count = 1 << BITS[self.activations]
        return (0, count - 1) if self.activations.startswith("u") else (-count // 2, count // 2 - 1)

    @property
    def _weights_reduced(self) -> bool:
        if self.reduce_weight_range is not None:
            return self.reduce_weight_range
        return self.weights == "int8" and BITS[self.activations] == 8 and not self.reduce_range

    @property
    def top_weight_level(self) -> int:
        return (1 << (BITS[self.weights] - self._weights_reduced - 1)) - 1

    def recipe(self) -> Json:
        return {
            "mode": "int8_sym" if self.symmetric else "int8_mixed",
            "symmetric": self.symmetric,
            "activations": {"dtype": self.activations, "reduce_range": self.reduce_range},
            "weights": {
                "dtype": self.weights,
                "per_channel": self.per_channel,
                "reduce_range": self._weights_reduced,
            },
        }


def _snap(values: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
    """Rounds to multiples of `step`, and lets the gradient straight through."""
    return values + (torch.round(values / step) * step - values).detach()


class FakeQuantizedLayer:
    """Makes one Conv or Linear compute what its QDQ form will."""

    def __init__(self, layer: nn.Module, config: QConfig) -> None:
        self.layer = layer
        self.config = config
        self.norm: nn.Module | None = None  # the BatchNorm that export will fold into it
        self.qparams: QParams | None = None  # of its input, which stays float until they are known
        self.captured: list[torch.Tensor] | None = None  # takes its inputs while it is a list
        self.enabled = True

    def _folding(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The factor and the shift that the BatchNorm applies to each channel, in evaluation."""
        ones = self.layer.weight.new_ones(len(self.layer.weight))
        if self.norm is None:
            return ones, 0 * ones
        gain = self.norm.weight if self.norm.affine else ones
        factor = gain / torch.sqrt(self.norm.running_var + self.norm.eps)
        shift = (self.norm.bias if self.norm.affine else 0) - self.norm.running_mean * factor
        return factor.detach(), shift.detach()

    def parameters(self) -> dict[str, torch.Tensor]:
        """A weight and a bias that lie on their grids once the BatchNorm is folded in.

        The rounding is done in the layer's own units, so the BatchNorm goes on training as usual.
        """
        weight, bias = self.layer.weight, self.layer.bias
        factor, shift = self._folding()
        size = factor.abs().clamp_min(SMALLEST)
        largest = weight.detach().abs().flatten(1).amax(1) * size
        if not self.config.per_channel:
            largest = largest.amax()
        step = (largest / self.config.top_weight_level / size).clamp_min(SMALLEST)
        rounded = {"weight": _snap(weight, step.reshape(-1, *[1] * (weight.dim() - 1)))}
        # A BatchNorm in training would cancel the bias's rounding, and then learn it as a mean.
        if self.qparams and (bias is not None if self.norm is None else not self.norm.training):
            offset = shift / torch.copysign(size, factor)
            folded = offset if bias is None else bias + offset
            rounded["bias"] = _snap(folded, step * self.qparams.scale) - offset
        return rounded

    def before(self, layer: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        if not self.enabled:
            return arguments
        value, *rest = arguments
        if self.captured is not None:
            self.captured.append(value.detach().to("cpu", torch.float32, copy=True))
        if self.qparams:
            value = torch.fake_quantize_per_tensor_affine(
                value, self.qparams.scale, self.qparams.zero_point, *self.config.activation_levels
            )
        # An instance attribute hides the parameter of the same name, for this call only.
        vars(layer).update(self.parameters())
        return (value, *rest)

    def after(self, layer: nn.Module, *_: Any) -> None:
        vars(layer).pop("weight", None)
        vars(layer).pop("bias", None)


FUSABLE = (
    (CONVOLUTIONS, NORMS),
    (CONVOLUTIONS, NORMS, nn.ReLU),
    (CONVOLUTIONS, nn.ReLU),
    (nn.Linear, nn.BatchNorm1d),
    (nn.Linear, nn.BatchNorm1d, nn.ReLU),
    (nn.Linear, nn.ReLU),
)


def _find(modules: dict[str, nn.Module], name: str, option: str) -> nn.Module:
    if name not in modules:
        close = difflib.get_close_matches(name, modules, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"{option} names {name!r}, which is not in the model{hint}")
    return modules[name]


class FakeQuantization:
    """The hooks on all of a module's layers."""

    def __init__(
        self,
        module: nn.Module,
        config: QConfig,
        fuse: Sequence[Sequence[str]],
        ignore: Sequence[str],
    ) -> None:
        self.module = module
        self._modules = dict(module.named_modules())
        ignored = {
            part for name in ignore for part in _find(self._modules, name, "ignore").modules()
        }
        self.layers = {
            name: FakeQuantizedLayer(part, config)
            for name, part in self._modules.items()
            if isinstance(part, LAYERS) and part not in ignored
        }
        if not self.layers:
            raise ValueError("the model has no Conv or Linear layer to quantize")
        for group in fuse:
            self.fuse(group)
        self._hooks = []
        for fake in self.layers.values():
            self._hooks.append(fake.layer.register_forward_pre_hook(fake.before))
            self._hooks.append(fake.layer.register_forward_hook(fake.after, always_call=True))

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def fuse(self, group: Sequence[str]) -> None:
        """A ReLU needs no work: only layers' inputs are quantized, so none comes before it."""
        parts = [_find(self._modules, name, "fuse") for name in group]
        if not any(
            len(kinds) == len(parts) and all(map(isinstance, parts, kinds)) for kinds in FUSABLE
        ):
            found = " + ".join(type(part).__name__ for part in parts)
            raise ValueError(
                f"cannot fuse {list(group)} ({found}); a group is a Conv or Linear, followed by a "
                "BatchNorm, a ReLU or both"
            )
        if group[0] in self.layers and isinstance(parts[1], NORMS):
            self.layers[group[0]].norm = parts[1]

    def fused(self) -> list[list[str]]:
        names = {part: name for name, part in self._modules.items()}
        return [[name, names[fake.norm]] for name, fake in self.layers.items() if fake.norm]

    @contextmanager
    def finding_fusions(self) -> Iterator[None]:
        """Fuses each BatchNorm that, while this lasts, is seen to read a layer's output."""
        outputs: dict[str, tuple[torch.Tensor, int]] = {}
        claimed = self.fused()
        for fake in self.layers.values():
            fake.norm = None

        def produced(name: str, _layer: nn.Module, _inputs: Any, output: torch.Tensor) -> None:
            outputs[name] = (output, output._version)

        def consumed(norm: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
            for name, (output, version) in outputs.items():
                fake = self.layers[name]
                # The version tells of an in-place operation in between.
                adjacent = output is inputs[0] and output._version == version
                if adjacent and (isinstance(fake.layer, CONVOLUTIONS) or output.dim() == 2):
                    fake.norm = norm

        with ExitStack() as hooks:
            for name, fake in self.layers.items():
                hooks.enter_context(fake.layer.register_forward_hook(partial(produced, name)))
            for part in self._modules.values():
                if isinstance(part, NORMS) and part.track_running_stats:
                    hooks.enter_context(part.register_forward_pre_hook(consumed))
            yield
        for layer, norm in claimed:
            if [layer, norm] not in self.fused():
                raise ValueError(f"cannot fuse {norm!r}: it does not read the output of {layer!r}")

    def start_capture(self) -> None:
        for fake in self.layers.values():
            fake.captured = []

    def end_capture(self) -> dict[str, torch.Tensor]:
        """Each layer's inputs since `start_capture`, by the layer's name."""
        inputs = {}
        for name, fake in self.layers.items():
            calls, fake.captured = fake.captured, None
            if calls:
                inputs[name] = (
                    calls[0] if len(calls) == 1 else torch.cat([c.flatten() for c in calls])[None]
                )
        return inputs

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """For a while, the plain float module with its trained layers' parameters rounded."""
        originals = []
        try:
            for fake in self.layers.values():
                fake.enabled = False
                for name, rounded in fake.parameters().items() if fake.qparams else ():
                    if (parameter := getattr(fake.layer, name)) is not None:
                        originals.append((parameter, parameter.data))
                        parameter.data = rounded.detach()
            yield
        finally:
            for parameter, data in reversed(originals):
                parameter.data = data
            for fake in self.layers.values():
                fake.enabled = True

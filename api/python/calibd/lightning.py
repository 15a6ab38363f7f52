# mypy: allow-subclassing-any
"""Quantization-aware training for PyTorch Lightning, with ranges from the daemon."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import lightning.pytorch as pl
import numpy as np
import torch

from calibd._client import Calibration, Client
from calibd._convert import Conversion
from calibd._errors import CalibdError, Json
from calibd._fake_quant import FakeQuantization, QConfig
from calibd._files import StrPath
from calibd._results import Quantized, Ranges
from calibd._torch import evaluating, inputs_of_batch, name_inputs

__all__ = ["QConfig", "QuantizationAwareTraining"]

QCONFIGS = {
    "fbgemm": QConfig(reduce_range=True),
    "qnnpack": QConfig(per_channel=False, reduce_weight_range=False),
}
OBSERVERS: dict[str, Json] = {
    "average": {"method": "ema", "momentum": 0.99},
    "histogram": {"method": "histogram"},
}


class QuantizationAwareTraining(pl.Callback):
    """Trains Conv and Linear layers through fake quantization, and ends with a QDQ model.

    Args:
        output: where to write the model when `fit` ends. It is also left in `result`.
        qconfig: "fbgemm", "qnnpack" or a QConfig.
        observer: "average", "histogram", or a recipe's method and its settings as a dict.
        collect: which training steps update the ranges: all (None), the first N, or those for
            which a function of the trainer is true.
        fuse: groups of module names. A BatchNorm right after a layer is fused without it.
        ignore: names of modules that stay float, with all that they hold.
        input_compatible: False makes the model's inputs and outputs integers.
        forward_inputs: picks `forward`'s arguments out of a training batch, as a tensor, tuple or
            dict. By default they are its first elements, or its entries of the same names.
        client: the daemon.
    """

    def __init__(
        self,
        output: StrPath | None = None,
        *,
        qconfig: Literal["fbgemm", "qnnpack"] | QConfig = "fbgemm",
        observer: Literal["average", "histogram"] | Json = "average",
        collect: int | Callable[[pl.Trainer], bool] | None = None,
        fuse: Sequence[Sequence[str]] = (),
        ignore: Sequence[str] = (),
        input_compatible: bool = True,
        forward_inputs: Callable[[Any], Any] | None = None,
        client: Client | None = None,
    ) -> None:
        if isinstance(qconfig, str) and qconfig not in QCONFIGS:
            raise ValueError(f"qconfig must be fbgemm, qnnpack or a QConfig, not {qconfig!r}")
        if isinstance(observer, str) and observer not in OBSERVERS:
            raise ValueError(f"observer must be average, histogram or a dict, not {observer!r}")
        if not (collect is None or callable(collect) or (type(collect) is int and collect > 0)):
            raise ValueError(
                f"collect must be None, a count above 0 or a function, not {collect!r}"
            )
        if output is not None and not Path(output).parent.is_dir():
            raise FileNotFoundError(f"the folder of {output} does not exist")
        self.result: Quantized | None = None
        self.ranges: Ranges | None = None  # of each layer's input, by the layer's name
        self.collected_steps = 0
        self._output = output
        self._qconfig = QCONFIGS[qconfig] if isinstance(qconfig, str) else qconfig
        if not input_compatible and self._qconfig.activations.endswith("4"):
            raise ValueError("input_compatible cannot be False with 4-bit activations")
        method = OBSERVERS[observer] if isinstance(observer, str) else observer
        self._recipe = self._qconfig.recipe() | method
        self._collect = collect
        self._fuse = fuse
        self._ignore = ignore
        self._input_compatible = input_compatible
        self._forward_inputs = forward_inputs
        self._client = client or Client(progress=False)

        self._fakes: FakeQuantization | None = None
        self._collecting = False
        self._example: dict[str, torch.Tensor] | None = None
        self._calibration: Calibration | None = None  # only while fitting, on the first process
        self._statistics: bytes | None = None  # stands in for it at other times

    @property
    def _attached(self) -> FakeQuantization:
        if self._fakes is None:
            raise RuntimeError("the callback has not been given to a Trainer that ran yet")
        return self._fakes

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if self._fakes is None or self._fakes.module is not pl_module:
            self._fakes = FakeQuantization(pl_module, self._qconfig, self._fuse, self._ignore)
            self._adopt(self.ranges)

    def detach(self) -> None:
        """Makes the module compute in float again. Until then, `test` and `predict` do not."""
        self._attached.remove()
        self._fakes = None

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.is_global_zero:
            self._calibration = self._client.create_calibration(name=type(pl_module).__name__)
            if self._statistics:
                self._calibration.merge(self._statistics)

    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self._example is None:
            self._keep_example(pl_module, batch)
        if callable(self._collect):
            self._collecting = trainer.strategy.broadcast(bool(self._collect(trainer)))
        else:
            self._collecting = self._collect is None or self.collected_steps < self._collect
        if self._collecting and trainer.is_global_zero:
            self._attached.start_capture()

    def _keep_example(self, module: pl.LightningModule, batch: Any) -> None:
        """Running it once also shows now, not after training, that `forward` can take it."""
        if self._forward_inputs:
            inputs = name_inputs(module, self._forward_inputs(batch))
        else:
            inputs = inputs_of_batch(module, batch)
        with torch.no_grad(), evaluating(module), self._attached.finding_fusions():
            module(**inputs)
        self._example = {name: tensor.detach().cpu().clone() for name, tensor in inputs.items()}

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        if not self._collecting:
            return
        ranges = self.ranges
        if self._calibration and (activations := self._attached.end_capture()):
            self._calibration.observe(activations)
            ranges = self._calibration.compute_ranges(**self._recipe)
        self.collected_steps += 1
        self._adopt(trainer.strategy.broadcast(ranges))

    def _adopt(self, ranges: Ranges | None) -> None:
        self.ranges = ranges
        for name, fake in self._attached.layers.items():
            fake.qparams = ranges.qparams.get(name) if ranges else None

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._release_calibration()

    def on_exception(self, *_: Any) -> None:
        with suppress(CalibdError):
            self._release_calibration()

    def _release_calibration(self) -> None:
        if self._calibration:
            self._statistics = self._current_statistics()
            self._calibration.delete()
            self._calibration = None

    def _current_statistics(self) -> bytes | None:
        if self._calibration and self.ranges:
            return self._calibration.export_statistics()
        return self._statistics

    def on_fit_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.is_global_zero:
            self.result = self.convert()
            if self._output is not None:
                self.result.save(self._output)

    def convert(self) -> Quantized:
        """Makes the QDQ model from the module as it is now. `fit` ends by calling this."""
        if self.ranges is None or self._example is None:
            raise RuntimeError(
                "no training step was observed, so there are no ranges; see `collect`"
            )
        conversion = Conversion(
            self._client, self._recipe, self.ranges.ranges, self._input_compatible
        )
        return conversion.run(self._attached, self._example)

    def state_dict(self) -> Json:
        """Holds the statistics themselves, so training can resume against any daemon."""
        statistics = np.frombuffer(self._current_statistics() or b"", np.uint8)
        return {
            "recipe": self._recipe,
            "collected_steps": self.collected_steps,
            "statistics": torch.from_numpy(statistics.copy()),
            "ranges": asdict(self.ranges) if self.ranges else None,
            "fused": self._attached.fused(),
            "example": self._example,
        }

    def load_state_dict(self, state_dict: Json) -> None:
        if state_dict["recipe"] != self._recipe:
            raise ValueError(
                f"the checkpoint was trained for {state_dict['recipe']}; pass the same qconfig and "
                "observer, or load its weights alone"
            )
        self.collected_steps = state_dict["collected_steps"]
        self._statistics = state_dict["statistics"].cpu().numpy().tobytes()
        self._example = state_dict["example"]
        for group in state_dict["fused"]:
            self._attached.fuse(group)
        self._adopt(state_dict["ranges"] and Ranges.from_json(state_dict["ranges"]))

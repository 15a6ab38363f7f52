"""What compute_ranges and quantize return."""

import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from calibd._errors import CalibdError, Json
from calibd._files import StrPath
from calibd._http import Transport

Bound = float | list[float]


@dataclass(frozen=True)
class QParams:
    """real = (level - zero_point) * scale. Per channel, both are lists along `axis`."""

    dtype: str
    scale: float | list[float]
    zero_point: int | list[int]
    axis: int | None


@dataclass(frozen=True)
class Ranges:
    samples: int
    revision: int
    ranges: dict[str, tuple[Bound, Bound]]
    qparams: dict[str, QParams]

    @classmethod
    def from_json(cls, answer: Json) -> "Ranges":
        return cls(
            answer["samples"],
            answer["revision"],
            {name: (low, high) for name, (low, high) in answer["ranges"].items()},
            {
                name: QParams(
                    entry["dtype"], entry["scale"], entry["zero_point"], entry.get("axis")
                )
                for name, entry in answer["qparams"].items()
            },
        )


def _summary_text(transport: Transport, job: str) -> str:
    """The lines that the command prints. The daemon writes them for both."""
    return transport.read(f"/v1/jobs/{job}/summary").decode(errors="replace").rstrip("\n")


class Evaluation(dict[str, Any]):
    """An evaluation's result. It prints as the summary of `calibd evaluate`."""

    text = ""

    @classmethod
    def of(cls, transport: Transport, job: Json) -> "Evaluation":
        result = cls(job["result"])
        result.text = _summary_text(transport, job["id"])
        return result

    def __str__(self) -> str:
        return self.text


class Quantized:
    """A finished quantize job. It prints as the command's summary, and downloads on demand."""

    def __init__(self, transport: Transport, job: Json, inputs: Sequence[Path] = ()) -> None:
        self._transport = transport
        self._inputs = inputs
        self.job: str = job["id"]
        self.summary: Json = job["result"]

    def __repr__(self) -> str:
        return f"Quantized(job={self.job!r}, summary={self.summary!r})"

    def __str__(self) -> str:
        return _summary_text(self._transport, self.job)

    @cached_property
    def model(self) -> bytes:
        """The ONNX file. One over 2 GiB is only available through `save`."""
        return self._transport.read(f"/v1/jobs/{self.job}/model")

    @cached_property
    def report(self) -> Json:
        return self._transport.call("GET", f"/v1/jobs/{self.job}/report")

    def save(self, path: StrPath) -> Path:
        """Writes the model, whole or not at all. One over 2 GiB also gets model.onnx.data."""
        try:
            return self._download("model", Path(path))
        except CalibdError as error:
            if error.code != "external_data":
                raise
        return self._save_with_data(Path(path))

    def save_bundle(self, path: StrPath) -> Path:
        """Writes a tar of the model, recipe, ranges, report and config.json."""
        return self._download("bundle", Path(path))

    def _download(self, file: str, path: Path) -> Path:
        if path.exists() and any(each.exists() and each.samefile(path) for each in self._inputs):
            raise FileExistsError(f"{path} is an input and would be lost; name another output")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".calibd-") as folder:
            draft = Path(folder, file)
            with draft.open("wb") as sink:
                self._transport.transfer("GET", f"/v1/jobs/{self.job}/{file}", None, sink)
            draft.replace(path)
        return path

    def _save_with_data(self, path: Path) -> Path:
        data_path = path.with_name("model.onnx.data")
        if data_path.exists():
            raise FileExistsError(f"the model needs {data_path}, which exists; use another folder")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".calibd-") as folder:
            with tarfile.open(self.save_bundle(Path(folder, "bundle.tar"))) as bundle:
                for name in ("model.onnx.data", "model.onnx"):
                    member = bundle.extractfile(name)
                    if member is None:
                        raise OSError(f"{name} in the job's bundle is not a file")
                    with Path(folder, name).open("wb") as target:
                        shutil.copyfileobj(member, target)
            Path(folder, "model.onnx.data").replace(data_path)
            Path(folder, "model.onnx").replace(path)
        return path

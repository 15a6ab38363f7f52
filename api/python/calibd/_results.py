"""What compute_ranges and quantize return."""

import shutil
import tarfile
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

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


class Quantized:
    """A finished quantize job. Its files are downloaded when they are first asked for."""

    def __init__(self, transport: Transport, job: Json) -> None:
        self._transport = transport
        self.job: str = job["id"]
        self.summary: Json = job["result"]

    def __repr__(self) -> str:
        return f"Quantized(job={self.job!r}, summary={self.summary!r})"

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

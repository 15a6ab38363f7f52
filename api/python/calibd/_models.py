"""From the forms that a model comes in to one upload."""

import io
import mmap
import os
import re
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import IO, Any

from calibd._files import tar_of, visible_files

# The encoding of ONNX's {key: "location", value}, up to the value's length. Looking for it spares
# users the onnx package; a chance match among the weights names no file.
LOCATION_ENTRY = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


def is_torch_module(model: object) -> bool:
    return hasattr(model, "named_modules")


def _external_files(path: Path) -> list[str]:
    if path.stat().st_size == 0 or zipfile.is_zipfile(path) or tarfile.is_tarfile(path):
        return []
    names = set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for entry in LOCATION_ENTRY.finditer(data):
            length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(entry[1]))
            names.add(os.fsdecode(data[entry.end() : entry.end() + length]))
    inside = (name for name in names if not os.path.isabs(name) and ".." not in name.split("/"))
    return sorted(name for name in inside if os.path.isfile(path.parent / name))


def _pack_file(path: Path, config: Path | None = None) -> IO[bytes]:
    members = {name: path.parent / name for name in _external_files(path)}
    if config:
        members["config.json"] = config
    if not members:
        return path.open("rb")
    members = {"model.onnx": path, **members}
    return tar_of((name, source.open("rb")) for name, source in members.items())


def _pack_folder(folder: Path) -> IO[bytes]:
    models = [path for path in visible_files(folder) if path.suffix.lower() == ".onnx"]
    if len(models) != 1:
        found = ", ".join(str(path.relative_to(folder)) for path in models) or "none"
        raise ValueError(f"{folder} must hold one .onnx file but has {found}; give a file's path")
    configs = (parent / "config.json" for parent in (models[0].parent, folder))
    return _pack_file(models[0], next((path for path in configs if path.is_file()), None))


def pack_model(model: Any, example_inputs: Any = None) -> IO[bytes]:
    """Opens the file that stands for a path, bytes, an onnx.ModelProto or a torch module.

    A path may be an .onnx file, which brings its external data, an archive or a folder. A torch
    module is exported with `example_inputs`: a tensor, or a tuple or dict of them.
    """
    if is_torch_module(model):
        from calibd._torch import export  # torch is optional

        with tempfile.TemporaryDirectory() as folder:
            export(model, example_inputs).save(Path(folder, "model.onnx"))
            return _pack_file(Path(folder, "model.onnx"))
    if isinstance(model, (str, os.PathLike)):
        path = Path(model)
        return _pack_folder(path) if path.is_dir() else _pack_file(path)
    if isinstance(model, (bytes, bytearray)):
        return io.BytesIO(model)
    if hasattr(model, "SerializeToString"):
        return io.BytesIO(model.SerializeToString())
    raise TypeError(
        f"a model is a path, bytes, a ModelProto or a torch module, not {type(model).__name__}"
    )

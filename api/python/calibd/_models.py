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

from calibd._errors import CalibdError
from calibd._files import tar_of, visible_files
from calibd._program import fetch_model, find_program

# The encoding of ONNX's {key: "location", value}, up to the value's length. Looking for it spares
# users the onnx package; a chance match among the weights names no file.
LOCATION_ENTRY = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")

# The files that tell the daemon how to prepare a model's data.
COMPANIONS = (
    "config.json",
    "config_sentence_transformers.json",
    "genai_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "sentence_bert_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
)


def is_torch_module(model: object) -> bool:
    return hasattr(model, "named_modules")


def _is_archive(path: Path) -> bool:
    return zipfile.is_zipfile(path) or tarfile.is_tarfile(path)


def _external_files(path: Path) -> list[str]:
    if path.stat().st_size == 0:
        return []
    names = set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for entry in LOCATION_ENTRY.finditer(data):
            length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(entry[1]))
            names.add(os.fsdecode(data[entry.end() : entry.end() + length]))
    inside = (name for name in names if not os.path.isabs(name) and ".." not in name.split("/"))
    return sorted(name for name in inside if os.path.isfile(path.parent / name))


def _companions(model: Path, top: Path) -> dict[str, Path]:
    """Those beside the model, or in the nearest folder above it, as far up as `top`."""
    # The hub keeps models in a folder called onnx, below their other files.
    top = top.parent if top == model.parent and top.name == "onnx" else top
    folders = model.parents[: model.parents.index(top) + 1]
    paths = (folder / name for folder in reversed(folders) for name in COMPANIONS)
    return {path.name: path for path in paths if path.is_file()}


def _members(path: Path, top: Path) -> dict[str, Path]:
    """The model and the files that go with it, by their names in the upload."""
    if _is_archive(path):
        return {"model.onnx": path}
    external = {name: path.parent / name for name in _external_files(path)}
    return {"model.onnx": path} | external | _companions(path, top)


def _pick(folder: Path, file_name: str | None) -> Path:
    models = [path for path in visible_files(folder) if path.suffix.lower() == ".onnx"]
    chosen = [path for path in models if not file_name or str(path).endswith(f"/{file_name}")]
    if file_name and folder / file_name in models:
        chosen = [folder / file_name]
    if len(chosen) != 1 and find_program():
        try:  # it tells a model from its variants, and knows the command that exports one
            return folder / fetch_model(str(folder.absolute()), file_name)[1]
        except CalibdError as error:
            if not models:
                raise ValueError(error.detail) from None
    if len(chosen) != 1:
        found = ", ".join(str(path.relative_to(folder)) for path in models) or "none"
        raise ValueError(
            f"{folder} must hold one .onnx file but has {found}; pick one with file_name"
        )
    return chosen[0]


def _is_hub_name(model: object) -> bool:
    return isinstance(model, str) and model.startswith("hf:")


def is_folder(model: object) -> bool:
    return _is_hub_name(model) or (isinstance(model, (str, os.PathLike)) and os.path.isdir(model))


def model_files(model: Any, file_name: str | None) -> dict[str, Path]:
    """What is uploaded for a path or for a name on the hub; nothing for any other model."""
    if _is_hub_name(model):
        folder, name = fetch_model(model, file_name)
        return _members(folder / name, folder)
    if not isinstance(model, (str, os.PathLike)):
        return {}
    path = Path(model)
    return _members(_pick(path, file_name), path) if path.is_dir() else _members(path, path.parent)


def pack_files(members: dict[str, Path]) -> IO[bytes]:
    if len(members) == 1:
        return members["model.onnx"].open("rb")
    return tar_of((name, source.open("rb")) for name, source in members.items())


def pack_model(model: Any, example_inputs: Any = None, file_name: str | None = None) -> IO[bytes]:
    """Opens the file that stands for a path, bytes, an onnx.ModelProto or a torch module.

    A path may be an archive, an .onnx file, or a folder, in which `file_name` picks one, and
    "hf:OWNER/NAME" is a folder on the hub. A model brings its external data, its tokenizer and its
    configuration. A torch module is exported with `example_inputs`: a tensor, or a tuple or dict of
    them.
    """
    if is_torch_module(model):
        from calibd._torch import export  # torch is optional

        with tempfile.TemporaryDirectory() as folder:
            export(model, example_inputs).save(Path(folder, "model.onnx"))
            return pack_model(Path(folder, "model.onnx"))
    if files := model_files(model, file_name):
        return pack_files(files)
    if isinstance(model, (bytes, bytearray)):
        return io.BytesIO(model)
    if hasattr(model, "SerializeToString"):
        return io.BytesIO(model.SerializeToString())
    raise TypeError(
        f"a model is a path, bytes, a ModelProto or a torch module, not {type(model).__name__}"
    )

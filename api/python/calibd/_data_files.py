"""Folders and lists of paths as data. Only files that could give the model samples are sent.

The daemon makes the final choice, but only among what it was sent. So a name decides here only
where that is safe: a file of another kind than the model reads, or notes beside its samples.
"""

import itertools
import mimetypes
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from calibd._errors import CalibdWarning, Json
from calibd._files import visible_files
from calibd._models import COMPANIONS

KINDS = {
    "arrays": ".npy .npz .safetensors .pb",
    "archive": ".zip .tar .tgz .gz .bz2 .xz .zst",
    "parquet": ".parquet",  # which may hold samples of any kind
    "table": ".csv .tsv .jsonl .ndjson .bin .raw",
    "text": ".txt .text .md .json",
    "image": ".webp .heic .avif .jfif",  # and all that mimetypes knows
    "audio": ".flac .ogg .oga .opus .m4a .sph",
}
LEAST_SOUND = 160  # values; a smaller input cannot be meant for recordings
NOTICES = ("readme", "license", "licence", "copying")


def _kind(path: Path) -> str | None:
    if path.stem.lower() in NOTICES:
        return None
    for kind, suffixes in KINDS.items():
        if path.suffix.lower() in suffixes.split():
            return kind
    medium = (mimetypes.guess_type(path.name)[0] or "").partition("/")[0]
    return medium if medium in ("image", "audio") else None


def is_path(data: object) -> bool:
    return isinstance(data, (str, os.PathLike))


def is_path_list(data: object) -> bool:
    """Strings are texts, unless each names a file or folder, or is spelled like a data file."""

    def names_a_file(item: Any) -> bool:
        if not isinstance(item, str):
            return True
        if os.path.exists(item):
            return os.sep in item or _kind(Path(item)) is not None
        return len(item.split()) == 1 and "://" not in item and _kind(Path(item)) is not None

    if not isinstance(data, (list, tuple)) or not data or not all(map(is_path, data)):
        return False
    return all(map(names_a_file, data))


def _matches(name: str, pattern: str) -> bool:
    """As the fit option `files` does: a folder, a file or a shell pattern, at any depth."""
    depth = "" if pattern.startswith("/") else "*"
    return fnmatchcase(f"/{name}/", f"{depth}/{pattern.removeprefix('./').strip('/')}/*")


@dataclass(frozen=True)
class FileChoice:
    inputs: Sequence[Json] = ()  # the model's; without them, files of every kind are sent
    patterns: Sequence[str] = ()  # the fit option `files`
    stays_here: bool = False  # for a private daemon, which may as well choose for itself
    in_order: bool = False  # a list's order counts for more than the names of its folders

    def _groups(self, names: Sequence[str]) -> list[set[str]]:
        """The kinds that may hold the samples. The first group that has any files is sent."""
        if not self.inputs or any(not pattern.startswith("!") for pattern in self.patterns):
            return [set(KINDS)]
        if all(str(port["dtype"]).startswith("int") for port in self.inputs):
            ports = [port["name"] for port in self.inputs]
            has_tokens = any(
                name.endswith(".npz") or (name.endswith(".npy") and port in name)
                for name, port in itertools.product(names, ports)
            )
            return [{"arrays"} if has_tokens else {"arrays", "archive", "parquet", "table", "text"}]
        # An input of unknown shape might take anything.
        samples = [(port.get("shape") or [None] * 4)[1:] for port in self.inputs]
        media = {"arrays", "archive", "parquet"}
        if any(len(sample) > 1 for sample in samples):
            media.add("image")
        if any(length is None or length >= LEAST_SOUND for each in samples for length in each):
            media.add("audio")
        return [media, {"table"}, {"text"}, {"image", "audio"}]

    def _of_folder(self, folder: Path) -> dict[str, Path]:
        files = {str(path.relative_to(folder)): path for path in visible_files(folder)}
        if self.stays_here:
            return files
        kinds = {name: _kind(path) for name, path in files.items() if path.name not in COMPANIONS}
        wanted = [pattern for pattern in self.patterns if not pattern.startswith("!")] or ["*"]
        unwanted = [pattern[1:] for pattern in self.patterns if pattern.startswith("!")]
        named = [  # a pattern may also name files inside an archive
            name
            for name, kind in kinds.items()
            if (kind == "archive" or any(_matches(name, pattern) for pattern in wanted))
            and not any(_matches(name, pattern) for pattern in unwanted)
        ]
        choices = [[n for n in named if kinds[n] in group] for group in self._groups(named)]
        # The daemon tells images and arrays by their bytes, so those need no suffix.
        chosen = set(next(filter(None, choices), [n for n in named if not files[n].suffix]))
        left = [name for name in kinds if name not in chosen]
        if not chosen:
            raise ValueError(
                f"{folder} holds no file of a kind that the model reads, only "
                f"{', '.join(left[:5]) or 'nothing'}"
            )
        if left and not self.patterns:
            warnings.warn(
                f"files_skipped: passed over {len(left)} file(s) of {folder} that hold no samples, "
                f"such as {', '.join(left[:5])}; the fit option files chooses what to read",
                CalibdWarning,
                stacklevel=2,
            )
        return {name: path for name, path in files.items() if name in chosen or name not in kinds}

    def members(self, data: Any) -> dict[str, Path]:
        """The files of a folder or of a list of paths, by their names in the upload."""
        if is_path(data):
            return self._of_folder(Path(data))
        paths = [Path(os.path.abspath(item)) for item in data]
        top = Path(os.path.commonpath([path.parent for path in paths]))
        members: dict[str, Path] = {}
        number = 0
        for before, path in itertools.pairwise([top, *paths]):
            # Neighbours such as input_ids.npy and mask.npy are the arrays of the same samples.
            number += before.parent != path.parent or {before.suffix, path.suffix} != {".npy"}
            name = f"{number}/{path.name}" if self.in_order else str(path.relative_to(top))
            inside = self._of_folder(path) if path.is_dir() else {}
            members |= {f"{name}/{each}": file for each, file in inside.items()} or {name: path}
        return members


def files_of(data: Any) -> list[Path]:
    """All the files that `data` names, if it is paths at all."""
    paths = map(Path, [data] if is_path(data) else data if is_path_list(data) else [])
    return [file for path in paths for file in (visible_files(path) if path.is_dir() else [path])]

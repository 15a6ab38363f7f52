"""Archives that are the same bytes whenever their contents are, so the daemon stores them once."""

import os
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
StrPath = str | os.PathLike[str]


def spool() -> IO[bytes]:
    """A temporary file that stays in memory while it is small."""
    return tempfile.SpooledTemporaryFile(max_size=64 << 20)


def visible_files(folder: Path) -> list[Path]:
    """Follows links, but not one that leads back to a folder that it was reached through."""
    found: list[Path] = []
    trails: dict[Path, set[str]] = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        trail, real = trails.get(Path(parent).parent, set()), os.path.realpath(parent)
        if real in trail:
            folders.clear()
            continue
        trails[Path(parent)] = trail | {real}
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += (Path(parent, name) for name in names if not name.startswith("."))
    return sorted(found)


def tar_of(members: Iterable[tuple[str, IO[bytes]]]) -> IO[bytes]:
    """Closes each member once it is copied."""
    packed = spool()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, source in members:
            with source:
                entry = tarfile.TarInfo(name)
                entry.size = source.seek(0, os.SEEK_END)
                source.seek(0)
                archive.addfile(entry, source)
    return packed


def npz_of(arrays: Mapping[str, NDArray[Any]]) -> IO[bytes]:
    """Unlike numpy.savez, this takes any name, such as `file`."""
    packed = spool()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return packed

"""From the forms that data comes in to one upload.

Files, tables, texts and whole arrays go as they are, and the daemon selects from them. Anything
else is a series of items, selected here so that only the chosen ones are preprocessed and sent.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from calibd._data_files import FileChoice, is_path, is_path_list
from calibd._errors import Json
from calibd._files import Arrays, npz_of, tar_of
from calibd._tables import is_frame, is_texts, pack_frame, pack_texts

DEFAULT_SEED = 2016
MEMBER_BYTES = 32 << 20
NUMERIC_KINDS = "biuf"
# The daemon could not tell these formats from their bytes alone.
TOLD_BY_NAME = (".csv", ".tsv", ".bin", ".raw")


Transform = Callable[[Any], Any]


def to_array(value: Any) -> NDArray[Any]:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy has no bfloat16.
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    return np.asarray(value)


def is_whole(data: object) -> bool:
    """Whether this is all the data at once: an array, a dict of them, or a table."""
    is_array = hasattr(data, "__array__") and hasattr(data, "shape")
    return is_array or isinstance(data, Mapping) or is_frame(data)


@dataclass(frozen=True)
class Binder:
    """Names an item's arrays after a model's inputs."""

    ranks: dict[str, int | None]  # of each input that the data must hold, by its name in the data
    width: int | None = None  # the values in a sample of a lone input, where that is fixed
    picks_columns: bool = False

    @classmethod
    def of(cls, inputs: Sequence[Json], options: Mapping[str, Any]) -> "Binder":
        columns: Mapping[str, str] = options.get("inputs") or {}
        needed = [port for port in inputs if port["name"] not in options.get("constants", {})]
        sample = (needed[0].get("shape") or [])[1:] if len(needed) == 1 else []
        return cls(
            {
                columns.get(port["name"], port["name"]): (
                    None if port.get("shape") is None else len(port["shape"])
                )
                for port in needed
            },
            sample[0] if len(sample) == 1 else None,
            bool(options.get("columns")),
        )

    def takes_whole(self, frame: Any) -> bool:
        """Whether a table is just the one array that the model takes, which is quicker to send."""
        fits = frame.shape[1] == self.width and not self.picks_columns
        return fits and to_array(frame).dtype.kind in NUMERIC_KINDS

    def name(self, item: Any) -> Arrays:
        """Drops what the model does not take, such as labels and text."""
        if not isinstance(item, Mapping):
            # DataLoader turns a tuple into a list, but a list of plain numbers is one array.
            several = isinstance(item, tuple) or (
                isinstance(item, list) and any(getattr(part, "ndim", 0) for part in item)
            )
            item = dict(zip(self.ranks or ["data"], item if several else [item], strict=False))
        wanted = [name for name in self.ranks if name in item]
        arrays = {name: to_array(item[name]) for name in wanted or item}
        numeric = {
            name: array for name, array in arrays.items() if array.dtype.kind in NUMERIC_KINDS
        }
        if not numeric:
            raise ValueError(
                f"the data has no numbers for {', '.join(self.ranks) or 'the model'}, only "
                f"{', '.join(arrays) or 'nothing'}; pass a transform_fn that makes them"
            )
        return numeric

    def batch(self, item: Any) -> Arrays:
        """Also gives a lone sample, which has one axis fewer than the model takes, a batch axis."""
        arrays = self.name(item)
        name, array = next(iter(arrays.items()))
        rank = self.ranks.get(name, next(iter(self.ranks.values()), None))
        if array.ndim == 0 or array.ndim + 1 == rank:
            return {name: array[np.newaxis] for name, array in arrays.items()}
        return arrays


def _is_indexable(data: object) -> bool:
    """torch's and Hugging Face's streams have a __getitem__ too, but not one that gives items."""
    is_stream = any(kind.__name__ == "IterableDataset" for kind in type(data).__mro__)
    return hasattr(data, "__len__") and hasattr(data, "__getitem__") and not is_stream


def _count(batch: Arrays) -> int:
    counts = {name: len(np.atleast_1d(array)) for name, array in batch.items()}
    if len(set(counts.values())) > 1:
        raise ValueError(f"the arrays of one batch must have one length, not {counts}")
    return next(iter(counts.values()))


def _rows(batch: Arrays) -> Iterator[Arrays]:
    for row in range(_count(batch)):
        yield {name: array[row : row + 1].copy() for name, array in batch.items()}


def _reservoir(samples: Iterable[Arrays], count: int, seed: int) -> list[Arrays]:
    """A uniform choice from a stream of unknown length."""
    generator = np.random.default_rng(seed)
    kept: list[Arrays] = []
    for seen, sample in enumerate(samples):
        if seen < count:
            kept.append(sample)
        elif (slot := generator.integers(seen + 1)) < count:
            kept[slot] = sample
    return kept


def _joined(samples: Iterable[Arrays]) -> Iterator[Arrays]:
    """Concatenates neighbours of one shape, up to a size that bounds memory."""

    def layout(sample: Arrays) -> list[tuple[str, Any, Any]]:
        return [(name, array.shape, array.dtype) for name, array in sample.items()]

    for _, alike in itertools.groupby(samples, layout):
        rest = iter(alike)
        for first in rest:
            room = MEMBER_BYTES // (1 + sum(array.nbytes for array in first.values()))
            group = [first, *itertools.islice(rest, room)]
            yield {name: np.concatenate([sample[name] for sample in group]) for name in first}


@dataclass(frozen=True)
class Series:
    """How to read an iterable of samples or batches."""

    binder: Binder
    transform: Transform | None
    num_samples: int | None
    seed: int | None
    verbatim: bool  # each item is one run of the model, as with layout="feeds"

    def goes_whole(self, data: Any) -> bool:
        is_list = is_texts(data) or is_path_list(data)
        return is_path(data) or is_whole(data) or (is_list and not self.transform)

    def samples(self, data: Any) -> Iterator[Arrays]:
        indexable = _is_indexable(data)
        items = data
        if indexable:
            order = np.arange(len(data))
            if self.num_samples is not None and not self.verbatim:
                seed = DEFAULT_SEED if self.seed is None else self.seed
                order = np.random.default_rng(seed).permutation(len(data))
            items = (data[int(index)] for index in order)
        if self.transform:
            items = map(self.transform, items)
        if self.verbatim:
            return (
                {name: array.copy() for name, array in self.binder.name(item).items()}
                for item in items
            )
        samples = (row for item in items for row in _rows(self.binder.batch(item)))
        if self.num_samples is not None and self.seed is not None and not indexable:
            return iter(_reservoir(samples, self.num_samples, self.seed))
        return itertools.islice(samples, self.num_samples)

    def pack(self, samples: Iterable[Arrays]) -> IO[bytes]:
        groups = iter(samples if self.verbatim else _joined(samples))
        head = list(itertools.islice(groups, 2))
        if not head:
            raise ValueError("the data has no samples; was the iterator used up already?")
        if len(head) == 1:
            return npz_of(head[0])
        members = enumerate(itertools.chain(head, groups))
        return tar_of((f"{index:08}.npz", npz_of(group)) for index, group in members)


def pack_whole(data: Any, binder: Binder, choice: FileChoice) -> IO[bytes]:
    """Opens a file, or packs a folder, paths, a table, texts, an array or a dict of arrays."""
    if is_path_list(data) or (is_path(data) and Path(data).is_dir()):
        return tar_of((name, file.open("rb")) for name, file in choice.members(data).items())
    if is_texts(data):
        return pack_texts(data)
    if is_frame(data) and not binder.takes_whole(data):
        return pack_frame(data)
    if not is_path(data):
        return npz_of(binder.name(data))
    path = Path(data)
    if path.suffix.lower() in TOLD_BY_NAME:
        return tar_of([(path.name, path.open("rb"))])
    return path.open("rb")

"""Data frames and lists of texts, as the JSON that the daemon reads as a table."""

import json
import math
from collections.abc import Iterable
from typing import IO, Any

from calibd._files import spool

Column = tuple[str, list[Any]]


def is_frame(data: object) -> bool:
    """pandas' or Polars' DataFrame, or Arrow's Table."""
    return hasattr(data, "columns") and (hasattr(data, "to_dict") or hasattr(data, "to_pydict"))


def is_texts(data: object) -> bool:
    """A list of texts, or of pairs of them."""

    def is_text(item: object) -> bool:
        parts = item if isinstance(item, (list, tuple)) and len(item) == 2 else [item]
        return all(isinstance(part, str) for part in parts)

    return isinstance(data, (list, tuple)) and len(data) > 0 and all(map(is_text, data))


def _plain(value: Any) -> Any:
    """For what JSON lacks. The bytes of an embedded file are of no use to the daemon."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "as_integer_ratio"):
        return float(value)
    return None if isinstance(value, bytes) else str(value)


def _with_gaps_marked(values: list[Any]) -> list[Any]:
    """A missing text is null, and a missing number NaN."""

    def is_missing(value: Any) -> bool:
        is_nan = isinstance(value, float) and math.isnan(value)
        return is_nan or value is None or type(value).__name__ == "NAType"

    numeric = all(isinstance(value, (int, float)) or is_missing(value) for value in values)
    return [(math.nan if numeric else None) if is_missing(value) else value for value in values]


def _pack_columns(columns: Iterable[Column]) -> IO[bytes]:
    """Holds one column at a time. On one line, a table could be taken for a single sample."""
    packed = spool()
    packed.write(b"{")
    for index, (name, values) in enumerate(columns):
        cells = json.dumps(_with_gaps_marked(values), default=_plain)
        packed.write(f"{',' if index else ''}\n{json.dumps(name)}: {cells}".encode())
    packed.write(b"\n}\n")
    return packed


def pack_texts(texts: Iterable[Any]) -> IO[bytes]:
    return _pack_columns([("text", list(texts))])


def pack_frame(frame: Any) -> IO[bytes]:
    if hasattr(frame, "to_pydict"):
        return _pack_columns((name, frame[name].to_pylist()) for name in frame.column_names)
    return _pack_columns((str(name), frame[name].to_list()) for name in frame.columns)

"""What a data set gives a model, value by value, through tests/tools/read_batches."""

import contextlib
import io
import json
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from harness import BINARY, as_bytes
from onnx import helper
from PIL import Image

TOOL = BINARY.parent / "tests" / "tools" / "read_batches"


class Refused(Exception):
    def __init__(self, error):
        super().__init__(f"{error['code']}: {error['detail']}")


@dataclass
class Fed:
    batches: list  # of {name: array}
    counts: list  # of (samples, repeats)
    notes: dict  # code to detail
    peak_bytes: int
    files: dict

    def all(self, name="x"):
        return np.concatenate([batch[name] for batch in self.batches])

    def shapes(self, name="x"):
        return [batch[name].shape for batch in self.batches]


def port(name, shape, dtype=np.float32):
    """None stands for a free dimension."""
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return {"name": name, "dtype": code, "shape": [-1 if n is None else n for n in shape]}


def run_tool(data, model=None, **request):
    with tempfile.TemporaryDirectory() as scratch:
        path = data if isinstance(data, Path) else Path(scratch, "upload")
        if path is not data:
            path.write_bytes(data.encode() if isinstance(data, str) else as_bytes(data))
        if model:
            request["model"] = str(Path(scratch, "model"))
            Path(request["model"]).write_bytes(model)
        request |= {"path": str(path), "scratch": scratch}
        output = subprocess.check_output([TOOL, json.dumps(request)])
    stream, batches, counts = io.BytesIO(output), [], []
    while "tensors" in (line := json.loads(stream.readline())):
        batches.append({})
        counts.append((line["samples"], line["repeats"]))
        for name, code, shape in line["tensors"]:
            array = np.empty(shape, helper.tensor_dtype_to_np_dtype(code))
            stream.readinto(array.reshape(-1).view(np.uint8))
            batches[-1][name] = array
    if "error" in line:
        raise Refused(line["error"])
    return batches, counts, line


def feed(data, *inputs, labels=None, limits=None, quiet=False, model=None, outputs=(), **options):
    """`model` is the bytes of a model's archive, of which only the other files are read."""
    batches, counts, last = run_tool(
        data,
        model,
        inputs=inputs,
        outputs=outputs,
        options=options,
        labels=labels,
        limits=limits,
        quiet=quiet,
    )
    notes = {note["code"]: note["detail"] for note in last["notes"]}
    return Fed(batches, counts, notes, last["peak_bytes"], last["files"])


def describe(data, limits=None):
    return run_tool(data, limits=limits)[2]["info"]


def refused(pattern):
    """Expects an error whose "code: detail" matches."""
    return pytest.raises(Refused, match=pattern)


def options_in(detail):
    """The fit options that a message prints in full."""
    found = []
    for start in re.finditer(r'(?<!": )\{"', str(detail)):
        with contextlib.suppress(json.JSONDecodeError):
            found.append(json.JSONDecoder().raw_decode(str(detail), start.start())[0])
    return found


def written(write, *arguments, **options):
    stream = io.BytesIO()
    write(stream, *arguments, **options)
    return stream.getvalue()


def picture(height, width, seed=0):
    """Noise, in which a shift of one pixel or a wrong rounding cannot hide."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))

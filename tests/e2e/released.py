"""What the released calibd answered for a model, and the checks that today's must pass beside it.

formats/released.tar.xz holds the records of three small models. This script wrote it:

    CALIBD_BINARY=build-released/build/calibd .deps/venv/bin/python tests/e2e/released.py
"""

import io
import json
import lzma
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from awkward_judge import nodes
from builders import Graph, archive, conv_net, npz, samples, transformer
from harness import Daemon

STORED = Path(__file__).parent / "formats" / "released.tar.xz"
EXACT = {"method": "minmax"}
# Each of these settles the activations, so `auto` has no form left to choose.
STATIC_RECIPES = [
    {"mode": "int8_sym"},
    {"method": "percentile"},
    {"activations": "int8"},
    {"target": "tensorrt"},
    {"target": "qnn"},
]


@dataclass
class Record:
    model: bytes
    data: bytes
    statistics: bytes
    answers: dict


def export(daemon, calibration):
    return daemon.get(f"/v1/calibrations/{calibration}/statistics").expect(200).body


def merged(daemon, model, statistics):
    calibration = daemon.calibrate(model)
    daemon.post(f"/v1/calibrations/{calibration}/statistics", data=statistics).expect(200)
    return calibration


def static_layers(content):
    """The layers whose first two inputs come from a DequantizeLinear, the first one at run time."""
    every = nodes(onnx.load_from_string(content))
    makers = {name: node for node in every for name in node.output}

    def comes_through(name, *op_types):
        maker = makers.get(name)
        if maker is None or maker.op_type not in (op_types[0], "Sum"):
            return False
        rest = op_types[maker.op_type != "Sum" :]
        return not rest or comes_through(maker.input[0], *rest)

    return sorted(
        node.name
        for node in every
        if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")
        and comes_through(node.input[0], "DequantizeLinear", "QuantizeLinear")
        and comes_through(node.input[1], "DequantizeLinear")
    )


def make_record(daemon, model, data, recipes):
    """`answers["recipes"]` pairs each recipe, and its report's, with the layers made static."""
    calibration = daemon.calibrate(model, data)
    ranges, taken = daemon.ranges(calibration, **EXACT)["ranges"], []
    for recipe in recipes:
        result = daemon.quantize(calibration, **recipe)
        for asked in filter(None, [recipe, result.report["recipe"]]):
            taken.append((asked, static_layers(result.model)))
    answers = {"ranges": ranges, "recipes": taken}
    return Record(model.SerializeToString(), npz(data), export(daemon, calibration), answers)


def assert_statistics_serve(daemon, record):
    calibration = merged(daemon, record.model, record.statistics)
    ranges = daemon.ranges(calibration, **EXACT)["ranges"]
    assert record.answers["ranges"].items() <= ranges.items()
    assert daemon.quantize(calibration).job["result"]["weight_share"] > 0


def assert_recipes_stay_static(daemon, record):
    calibration = daemon.calibrate(record.model, record.data)
    for recipe, layers in record.answers["recipes"]:
        # A dictated method may collapse, as it did in the release. This is the changelog's step.
        step = {"require": {"min_sqnr_db": -100}} if recipe.get("method") == "percentile" else {}
        result = daemon.quantize(calibration, **recipe | step)
        assert set(layers) <= set(static_layers(result.model)), recipe


def tagger():
    """It has the kinds of layer that the release left in float, and two that it quantized."""
    g = Graph(opset=17)
    x = g.op("Gather", g.weight(50, 32), g.input("ids", ["N", 8], np.int64))
    x = g.op("Einsum", g.linear(x, 32, 32), g.weight(32, 32, scale=0.2), equation="ntc,cd->tnd")
    x = g.op("Div", g.op("Mul", x, g.op("Clip", g.op("Add", x, 3.0), 0.0, 6.0)), 6.0)
    x = g.op("LSTM", x, *(g.weight(1, 128, 32, scale=0.2) for _ in "WR"), hidden_size=32)
    x = g.op("Transpose", g.op("Squeeze", x, [1]), perm=[1, 0, 2])
    return g.model({g.linear(x, 32, 8, out="tags"): ["N", 8, 8]})


MODELS = {"convolutional": conv_net, "transformer": transformer, "tagger": tagger}
FILES = {"model": "onnx", "data": "npz", "statistics": "stats"}


def load_record(name):
    with tarfile.open(fileobj=io.BytesIO(lzma.decompress(STORED.read_bytes()))) as bundle:
        files = {field: bundle.extractfile(f"{name}.{end}").read() for field, end in FILES.items()}
        return Record(**files, answers=json.load(bundle.extractfile(f"{name}.json")))


def main():
    files = {}
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(folder).start()
        try:
            for name, build in MODELS.items():
                record = make_record(daemon, build(), samples(build(), 8), [{}, *STATIC_RECIPES])
                files |= {f"{name}.{end}": getattr(record, field) for field, end in FILES.items()}
                files[f"{name}.json"] = json.dumps(record.answers).encode()
        finally:
            daemon.stop()
    with STORED.open("xb") as file:
        file.write(lzma.compress(archive(files, "tar")))


if __name__ == "__main__":
    main()

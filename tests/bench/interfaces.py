"""Times each step through curl, Python and the command line, beside the engine's own time.

Each run has a new daemon with one worker thread, so the workers' CPU time is what the engine needs,
and the rest of the clock's time is the interface's: sending, hashing, syncing, polling and waiting.
The command line has no single steps, so its `quantize` covers upload, fit, quantize and download,
and its `evaluate` uploads both models. The recipe is a plain one, to keep the engine's share small.
"""

import argparse
import json
import os
import sys
import tempfile
import time
import warnings
import wave
from pathlib import Path

import numpy as np
from cases import ROOT
from PIL import Image
from service import fresh_daemon

sys.path.append(str(ROOT / "api" / "python"))

import builders
import calibd
from harness import run_calibd

STEPS = ["upload", "fit", "ranges", "quantize", "download", "evaluate"]
RECIPE = {"method": "minmax", "rounding": "nearest", "bias_correction": "none", "check": False}
FIT = {"batch_size": 16}
# The width of a model's hidden layers, and the number of samples.
SIZES = {"small": (64, 64), "large": (3072, 2048)}
WORDS = ["[UNK]", "the", "cat", "dog", "sat", "ran", "on", "mat"]
TOKENIZER = {
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "max_input_chars_per_word": 100,
        "continuing_subword_prefix": "##",
        "vocab": {w: i for i, w in enumerate(WORDS)},
    },
}
RNG = np.random.default_rng(0)


def with_head(g, x, features, width):
    for size in features, width, width:
        x = g.op("Relu", g.dense(x, size, width))
    return g.model({g.dense(x, width, 10, out="logits"): ["N", 10]})


def over_rows(features, width):
    g = builders.Graph()
    return with_head(g, g.input("x", ["N", features]), features, width)


def arrays(folder, width, count):
    np.save(folder / "x.npy", RNG.standard_normal((count, 4096), np.float32))
    return over_rows(4096, width), {}


def table(folder, width, count):
    header = ",".join(f"f{i}" for i in range(256))
    np.savetxt(folder / "x.csv", RNG.random((count, 256)), "%.5f", ",", header=header, comments="")
    return over_rows(256, width), {}


def images(folder, width, count):
    for i in range(count):
        photo = Image.fromarray(RNG.integers(0, 256, (24, 32, 3), np.uint8)).resize((640, 480))
        photo.save(folder / f"{i}.jpg")
    g = builders.Graph()
    model = with_head(g, g.op("Flatten", g.input("x", ["N", 3, 32, 32])), 3072, width)
    return model, {"preprocess": {"resize": 32, "crop": 32}}


def sound(folder, width, count):
    for i in range(count):
        with wave.open(str(folder / f"{i}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(RNG.integers(-9000, 9000, 4000, np.int16).tobytes())
    return over_rows(4000, width), {"sound": {"sampling_rate": 16000}}


def text(folder, width, count):
    lines = (" ".join(RNG.choice(WORDS[1:], 30)) for _ in range(count))
    (folder / "x.txt").write_text("\n".join(lines))
    g = builders.Graph()
    tokens = g.op("Gather", g.weight(50, 256), g.input("input_ids", ["N", "T"], np.int64))
    return with_head(g, g.op("ReduceMean", tokens, axes=[1], keepdims=0), 256, width), {}


KINDS = {make.__name__: make for make in (arrays, table, images, sound, text)}


class Case:
    def __init__(self, folder, kind, size):
        self.model, self.data, self.out = folder / "model", folder / "data", folder / "out.onnx"
        self.model.mkdir()
        self.data.mkdir()
        model, fit = KINDS[kind](self.data, *SIZES[size])
        self.fit = FIT | fit
        (self.model / "model.onnx").write_bytes(model.SerializeToString())
        (self.model / "tokenizer.json").write_text(json.dumps(TOKENIZER))
        for part in self.model, self.data:
            files = {path.name: path.read_bytes() for path in part.iterdir()}
            part.with_suffix(".tar").write_bytes(builders.archive(files, "tar"))


def through_curl(daemon, case):
    def finish(path, body):
        return daemon.succeed(daemon.post(f"{path}?wait=600", body))

    model = daemon.upload_model(case.model.with_suffix(".tar"))
    dataset = daemon.upload_dataset(case.data.with_suffix(".tar"))
    yield "upload"
    calibration = daemon.create_calibration(model)
    finish(f"/v1/calibrations/{calibration}/partial_fit", {"dataset": dataset, **case.fit})
    yield "fit"
    daemon.ranges(calibration, method="percentile")
    yield "ranges"
    job = finish(f"/v1/calibrations/{calibration}/quantize", RECIPE)["id"]
    yield "quantize"
    daemon.get(f"/v1/jobs/{job}/model").expect(200)
    yield "download"
    finish("/v1/evaluations", {"job": job, "dataset": dataset})
    yield "evaluate"


def through_python(daemon, case):
    """It sends the data as it fits and as it evaluates."""
    client = calibd.Client(daemon.url, progress=False)
    calibration = client.create_calibration(case.model)
    yield "upload"
    calibration.partial_fit(case.data, **case.fit)
    yield "fit"
    calibration.compute_ranges(method="percentile")
    yield "ranges"
    result = calibration.quantize(**RECIPE)
    yield "quantize"
    result.save(case.out)
    yield "download"
    client.evaluate(result, case.data)
    yield "evaluate"


def through_command_line(daemon, case):
    common = ["--fit", json.dumps(case.fit), "--url", daemon.url]
    recipe = ["--recipe", json.dumps(RECIPE)]
    run_calibd(
        "quantize", case.model, case.data, "-o", case.out, *recipe, *common
    ).check_returncode()
    yield "quantize"
    run_calibd("evaluate", case.model, case.out, case.data, *common).check_returncode()
    yield "evaluate"


INTERFACES = {"curl": through_curl, "Python": through_python, "command": through_command_line}


def engine_seconds(daemon):
    """The CPU time of the workers, those that have ended included."""

    def ticks(pid, first):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[first]) + int(fields[first + 1])

    total = ticks(daemon.process.pid, 13) + sum(ticks(pid, 11) for pid in daemon.worker_pids())
    return total / os.sysconf("SC_CLK_TCK")


def measure(interface, case):
    """{step: (seconds on the clock, the engine's seconds)}"""
    times = {}
    with fresh_daemon("--workers", "1") as daemon:
        clock, engine = time.perf_counter(), engine_seconds(daemon)
        for step in interface(daemon, case):
            times[step] = time.perf_counter() - clock, engine_seconds(daemon) - engine
            clock, engine = time.perf_counter(), engine_seconds(daemon)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    args = parser.parse_args()
    warnings.simplefilter("ignore", calibd.CalibdWarning)
    print("Milliseconds on the clock, with the engine's own in brackets.\n")
    print("| Data | Size | Through |", " | ".join(STEPS), "| Clock over engine |")
    print("|---" * (len(STEPS) + 4) + "|")
    for size in args.sizes:
        for kind in args.kinds:
            with tempfile.TemporaryDirectory(prefix="calibd-bench-") as folder:
                case = Case(Path(folder), kind, size)
                for name, interface in INTERFACES.items():
                    times = measure(interface, case)
                    cells = [
                        "{:.0f} ({:.0f})".format(*np.multiply(times[step], 1000))
                        if step in times
                        else ""
                        for step in STEPS
                    ]
                    clock, engine = np.sum(list(times.values()), 0)
                    print(
                        "|",
                        " | ".join([kind, size, name, *cells]),
                        f"| {clock / max(engine, 0.01):.2f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()

"""`calibd evaluate`, and the summary that it shares with `calibd quantize`."""

import json
import re
from pathlib import Path

import builders
import numpy as np
import onnx
import pytest
from harness import run_calibd

MODEL = builders.dense_net()
DATA = builders.samples(MODEL, 40)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, daemon):
    """A working folder with float.onnx, small.onnx, and data of which float gets 30 right."""
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "float.onnx")
    job = daemon.succeed(daemon.start_quantize(daemon.calibrate(MODEL, DATA), method="minmax"))
    Path("small.onnx").write_bytes(daemon.get(f"/v1/jobs/{job['id']}/model").body)
    logits = builders.run(MODEL, DATA)["logits"]
    np.savez("data.npz", **DATA, truth=np.r_[logits.argmax(1)[:30], logits.argmin(1)[30:]])


def test_two_models_are_compared_on_labelled_data():
    flags = ("--labels", "truth", "--sensitivity", "--report", "result.json")
    done = run_calibd("evaluate", "float.onnx", "small.onnx", "data.npz", *flags)
    assert done.returncode == 0, done.stderr
    result = json.loads(Path("result.json").read_text())
    expected, actual = (builders.run(m, DATA)["logits"] for m in (MODEL, "small.onnx"))
    right = np.mean(actual.argmax(1) == np.load("data.npz")["truth"])
    assert f"accuracy 75.0% -> {100 * right:.1f}%" in done.stdout
    shown = float(re.search(r"logits: SQNR (\S+) dB", done.stdout)[1])
    assert shown == pytest.approx(builders.sqnr_db(expected, actual), abs=1)
    assert f"noisiest {result['sensitivity'][0]['node']}: " in done.stdout

    latency = result["latency"]
    speed = re.search(r"speed +(no faster|(\S+) times as fast)", done.stdout)
    assert speed[1] == "no faster" or speed[2] == f"{latency['speedup']:.2f}"
    assert speed[1] == "no faster" or latency["speedup"] >= 1.05


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("float.onnx data.npz", 2, "two models and then DATA"),
        ("float.onnx small.onnx data.npz -o out", 2, "not an option"),
        ("float.onnx small.onnx data.npz --report small.onnx", 2, "would be lost"),
        ("float.onnx small.onnx data.npz --threshold high", 2, "must be a number"),
        ("float.onnx small.onnx . . --labels class", 2, "the one folder"),
        ("float.onnx small.onnx data.npz --metric best", 1, "top1"),
        ("float.onnx small.onnx data.npz --output-name scores", 1, "scores"),
        ("float.onnx other.onnx data.npz", 1, "models_differ"),
    ],
)
def test_failures_name_their_cause(daemon, arguments, status, cause):
    onnx.save(builders.transformer(), "other.onnx")
    done = run_calibd("evaluate", *arguments.split(), "--url", daemon.url)
    assert (done.returncode, done.stdout) == (status, "") and cause in done.stderr

"""Data and fit options on their way through the daemon, the one-call route and the command line."""

import json

import numpy as np
import onnx
import pytest
from batches import picture, written
from builders import Graph, archive, conv_net, dense_net, run, samples
from harness import as_bytes, npy, npz, run_calibd
from PIL import Image
from qdq import Qdq

PLAIN = {"method": "minmax", "check": False, "smooth_quant": False, "equalize": False}
CHUNKS = np.random.default_rng(0).uniform(0, 1, (12, 8)).astype(np.float32)


def accumulator():
    """Its state is the sum of x * gain so far, so the state's range shows how it was fed."""
    g = Graph()
    x, state = g.input("x", [1, 8]), g.input("state", [1, 8])
    gain = g.op("Cast", g.input("gain", [], np.int64), to=onnx.TensorProto.FLOAT)
    g.op("Add", state, g.op("Mul", x, gain), out="next_state")
    g.dense(state, 8, 4, out="y")
    return g.model({"y": [1, 4], "next_state": [1, 8]})


def decoder():
    """Its layer reads all the keys so far, and the mean of them: a past of zeros would show."""
    g = Graph()
    x, past = g.input("x", ["N", 1, "T", 8]), g.input("past", ["N", 1, "P", 8])
    mean = g.op("ReduceMean", g.op("Concat", past, x, axis=2, out="present"), axes=[2])
    g.linear(mean, 8, 4, out="y")
    return g.model({"y": ["N", 1, 1, 4], "present": ["N", 1, "S", 8]})


def time_first():
    """Its layer reads each sample's sum over time."""
    g = Graph()
    x = g.input("x", ["time", "batch", 8])
    g.linear(g.op("ReduceSum", x, g.const(np.array([0]))), 8, 4, out="y")
    return g.model({"y": [1, "batch", 4]})


def captured_runs():
    steps = CHUNKS.reshape(1, 1, 12, 8)
    runs = {f"{t}.npz": npz({"x": steps[:, :, t : t + 3], "past": steps[:, :, :t]}) for t in (0, 3)}
    return archive(runs)


STEPS = CHUNKS.reshape(12, 1, 1, 8)
RUNNING_MEAN = CHUNKS.cumsum(0) / np.arange(1, 13)[:, None]
CASES = {
    "a state and a scalar": (
        accumulator,
        {"sound": CHUNKS, "label": np.arange(12)},
        {"inputs": {"x": "sound"}, "constants": {"gain": 3}, "carry": {"state": "next_state"}},
        3 * CHUNKS[:-1].sum(0).max(),
    ),
    "a state that the model gives back": (
        accumulator,
        CHUNKS,
        {"constants": {"gain": 3}},
        3 * CHUNKS[:-1].sum(0).max(),
    ),
    "a state in the data": (
        accumulator,
        {"x": CHUNKS, "state": CHUNKS / 2},
        {"constants": {"gain": 3}},
        CHUNKS.max() / 2,
    ),
    "time before the batch": (
        time_first,
        CHUNKS.reshape(3, 4, 8),
        {"batch_size": 3},
        CHUNKS.reshape(3, 4, 8).sum(0).max(),
    ),
    "empty past keys": (decoder, STEPS, {"constants": {"past": []}, "batch_size": 5}, CHUNKS.max()),
    "carried past keys": (
        decoder,
        STEPS / np.arange(12, 0, -1).reshape(12, 1, 1, 1),
        {"carry": {"past": "present"}},
        (CHUNKS / np.arange(12, 0, -1)[:, None]).mean(0).max(),
    ),
    "captured runs": (decoder, captured_runs(), {"layout": "feeds"}, RUNNING_MEAN[[2, 5]].max()),
}


def by_steps(daemon, model, data, options, _):
    return daemon.quantize(daemon.calibrate(model, data, **options), **PLAIN).model


def in_one_call(daemon, model, data, options, _):
    fields = [("fit", json.dumps(options)), ("recipe", json.dumps(PLAIN))]
    job = daemon.post("/v1/quantize", form=[("model", model), ("data", data), *fields])
    return daemon.download(job).model


def by_command(daemon, model, data, options, folder):
    paths = [folder / name for name in ("model.onnx", "data", "out.onnx")]
    paths[0].write_bytes(as_bytes(model))
    paths[1].write_bytes(as_bytes(data))
    flags = ["--fit", json.dumps(options), "--recipe", json.dumps(PLAIN), "--url", daemon.url]
    done = run_calibd("quantize", *paths[:2], "-o", paths[2], *flags)
    assert done.returncode == 0, done.stderr
    return paths[2].read_bytes()


@pytest.mark.parametrize("route", [by_steps, in_one_call, by_command])
@pytest.mark.parametrize("case", CASES)
def test_fit_options_decide_the_scales(daemon, tmp_path, route, case):
    build, data, options, largest = CASES[case]
    result = Qdq.of_file(route(daemon, build(), data, options, tmp_path))
    (layer,) = result.quantized_layers()
    assert result.input(layer).scale == pytest.approx(largest / 255, rel=1e-5)


@pytest.mark.parametrize("route", [by_steps, in_one_call, by_command])
def test_images_give_the_model_of_their_arrays(daemon, tmp_path, route):
    images = [picture(20 + i, 30, seed=i) for i in range(6)]
    files = {f"größe/{i}.PNG": written(image.save, "PNG") for i, image in enumerate(images)}
    pixels = np.stack([image.resize((16, 16), Image.BILINEAR) for image in images])
    arrays = (pixels.transpose(0, 3, 1, 2) - np.float32(128)) / 64
    steps = {"resize": [16, 16], "scale": 1, "mean": 128, "std": 64}
    options = {"num_samples": 4, "seed": 5}
    data = archive(files | {"README.md": b"# Photographs"})
    actual = route(daemon, conv_net(), data, options | {"preprocess": steps}, tmp_path)
    expected = by_steps(daemon, conv_net(), arrays, options, None)
    unseen = samples(conv_net())
    assert np.array_equal(run(actual, unseen)["logits"], run(expected, unseen)["logits"])


def test_format_and_splitting_do_not_change_the_ranges(daemon):
    model = dense_net()
    x = samples(model, 12)["input"]
    calibration = daemon.calibrate(model)
    daemon.fit(calibration, "\n".join(map(json.dumps, x[:5].tolist())).encode())
    daemon.fit(calibration, archive({f"{i}.npy": npy(x[i]) for i in range(5, 9)}, "tar"))
    daemon.fit(calibration, written(np.savez_compressed, x=np.asfortranarray(x[9:], ">f8")))
    whole = daemon.calibrate(model, x)
    for method in ("ema", "percentile"):
        expected = daemon.ranges(whole, method=method)["ranges"]
        assert daemon.ranges(calibration, method=method)["ranges"] == expected


def test_missing_inputs_are_listed_with_their_remedies(daemon):
    job = daemon.start_fit(daemon.calibrate(accumulator()), {"x": CHUNKS})
    assert "input 'gain', int64 []" in daemon.failure(job)["detail"]
    detail = daemon.failure(daemon.start_fit(daemon.calibrate(decoder()), {"x": STEPS}))["detail"]
    assert '{"constants": {"past": []}}' in detail


def test_notes_reach_the_fit_and_errors_leave_it_alone(daemon):
    calibration = daemon.calibrate(dense_net(batch=4), {"input": np.ones((5, 16)), "id": [1]})
    assert "pickled" in daemon.post("/v1/datasets", data=np.array([{}])).problem()
    error = daemon.failure(daemon.start_fit(calibration, np.ones((5, 17))))
    assert error["code"] == "shape_mismatch"
    (fit,) = daemon.get(f"/v1/calibrations/{calibration}/fits").json["items"]
    assert fit["samples"] == 5
    codes = {warning["code"] for warning in fit["warnings"]}
    assert {"arrays_dropped", "values_cast", "batch_filled"} <= codes

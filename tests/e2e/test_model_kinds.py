"""Models that are more than float32 arithmetic: with optional inputs, bfloat16, trained quantizers
or custom operators."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from builders import Graph, conv_net, dense_net, info, run, samples, sqnr_db
from harness import BINARY, run_calibd
from onnx import TensorProto, helper, numpy_helper
from results.judge import load

LIBRARY = BINARY.parent / "tests/shims/custom_operators.so"
WIDTH = 128


def feed_forward(g, x):
    return g.op("Add", x, g.linear(g.op("Relu", g.linear(x, WIDTH, 2 * WIDTH)), 2 * WIDTH, WIDTH))


def assert_close(model, result, feed, least_db):
    # ONNX Runtime 1.24 crashes as it optimises a float16 model with optional inputs.
    (expected,), (actual,) = run(model, feed, fused=False).values(), run(result, feed).values()
    assert sqnr_db(expected, actual) > least_db


# Optional inputs


def with_adapter(rank, dtype=np.float32):
    """An adapter of rank 0 has a free rank. One of another rank starts as LoRA's does."""
    g = Graph(dtype=dtype)
    x = feed_forward(g, g.input("x", ["N", "T", WIDTH]))
    down = g.weight(WIDTH, rank, scale=0.1, name=g.input("down", [WIDTH, rank or "rank"]))
    up = g.const(np.zeros((rank, WIDTH)), g.input("up", [rank or "rank", WIDTH]))
    change = g.op("Mul", g.op("MatMul", g.op("MatMul", x, down), up), 2.0)
    y = feed_forward(g, g.op("Add", g.linear(x, WIDTH, WIDTH), change))
    return g.model({y: ["N", "T", WIDTH]})


@pytest.mark.parametrize(
    ("rank", "dtype", "recipe"),
    [
        (0, np.float32, {}),
        (0, np.float16, {"form": "static", "elementwise": "all"}),
        (8, np.float32, {"weights": "int6", "rounding": "compensated"}),
    ],
)
def test_an_adapter_can_still_be_chosen(daemon, rank, dtype, recipe):
    model = with_adapter(rank, dtype)
    result = daemon.quantize(daemon.calibrate(model, samples(model)), **recipe)
    assert len(result.model) < 0.7 * model.ByteSize()
    assert "branch_not_reached" not in str(result.report["warnings"])
    feed = samples(model, 4, seed=2)
    adapter = {
        name: (0.1 * np.random.default_rng(3).standard_normal(shape)).astype(dtype)
        for name, shape in {"down": (WIDTH, 8), "up": (8, WIDTH)}.items()
    }
    assert_close(model, result.model, feed, 22)
    assert_close(model, result.model, feed | adapter, 22)


@pytest.mark.parametrize("listed", [lambda _: True, lambda tensor: len(tensor.dims) == 1])
def test_weights_that_an_exporter_lists_as_inputs_are_constants(daemon, listed):
    model = conv_net()
    model.graph.input.extend(info(t.name, t.dims) for t in model.graph.initializer if listed(t))
    prepared = daemon.get(f"/v1/models/{daemon.upload_model(model)}/prepared").expect(200).body
    assert [port.name for port in onnx.load_from_string(prepared).graph.input] == ["input"]


def test_a_model_that_the_first_release_prepared_can_be_repaired(tmp_path):
    released = "004db00b004d9198eb4a0e807f54c1530ec4af082aa2a2a308dde2ed9b55dc3a"
    g = Graph()
    gain = g.const([2.0], g.input("gain", [1]))
    weight = g.const(np.ones((16, 16)))
    y = g.op("MatMul", g.op("MatMul", g.input("x", ["N", 16]), g.op("Mul", weight, gain)), weight)
    onnx.save(g.model({y: ["N", 16]}), tmp_path / "model.onnx")
    command = [BINARY.parent / "tests/tools/prepare", tmp_path / "model.onnx", tmp_path, "0"]
    today, repaired = (
        json.loads(subprocess.check_output(command + stored))["info"]["fingerprint"]
        for stored in ([], [released])
    )
    assert today != repaired == released


# bfloat16


def bfloat16_twins(narrow_ports):
    g = Graph(opset=17)
    x = g.op("Cast", g.input("x", ["N", "T", WIDTH]), name="narrow", to=TensorProto.FLOAT)
    y = g.op("Cast", feed_forward(g, g.layer_norm(x, WIDTH)), name="wide", to=TensorProto.FLOAT)
    twin, model = (g.model({y: ["N", "T", WIDTH]}) for _ in range(2))
    for wide, narrow in zip(twin.graph.initializer, model.graph.initializer, strict=True):
        halves = np.frombuffer(wide.raw_data, np.uint16).reshape(-1, 2) * np.uint16([0, 1])
        wide.raw_data, narrow.raw_data = halves.tobytes(), halves[:, 1].tobytes()
        narrow.data_type = TensorProto.BFLOAT16
    model.graph.node[0].attribute[0].i = TensorProto.BFLOAT16
    if narrow_ports:
        model.graph.node[-1].attribute[0].i = TensorProto.BFLOAT16
        for port in (*model.graph.input, *model.graph.output):
            port.type.tensor_type.elem_type = TensorProto.BFLOAT16
    return model, twin


@pytest.mark.parametrize("narrow_ports", [False, True])
def test_bfloat16_is_computed_in_float32(daemon, narrow_ports):
    model, twin = bfloat16_twins(narrow_ports)
    result = daemon.quantize(daemon.calibrate(model, samples(twin)))
    assert len(result.model) < 0.62 * model.ByteSize()
    graph = onnx.load_from_string(result.model).graph
    assert [*graph.input, *graph.output] == [*model.graph.input, *model.graph.output]
    if not narrow_ports:
        assert_close(twin, result.model, samples(twin, 4, seed=2), 30)
    evaluation = daemon.evaluate(
        model=daemon.upload_model(result.model),
        reference=daemon.upload_model(model),
        dataset=daemon.upload_dataset(samples(twin, 4, seed=2)),
    )
    assert 30 < evaluation["sqnr_db"] < 60


# Quantization-aware training


def rounded(g, x, scale, zero, **axis):
    grid = g.const(scale), g.const(zero)
    return g.op("DequantizeLinear", g.op("QuantizeLinear", x, *grid, **axis), *grid, **axis)


def trained(most, zero_type=np.int8, opset=13):
    """Two trained convolutions, a trained dense layer as PyTorch writes it, and a float one."""
    g = Graph(opset=opset)

    def weight(*shape):
        values = g.rng.standard_normal(shape) * (2 / np.prod(shape[1:])) ** 0.5
        scales = np.abs(values).reshape(shape[0], -1).max(1) / most
        return rounded(g, g.const(values), scales, np.zeros(shape[0], zero_type), axis=0)

    x = rounded(g, g.input("x", ["N", 16, 4, 4]), 0.04, np.uint8(128))
    for channels in 16, 32:
        x = g.op("Relu", g.op("Conv", x, weight(32, channels, 3, 3), pads=[1] * 4))
        x = rounded(g, x, 0.03, np.uint8(0))
    x = g.op(
        "MatMul",
        g.op("Flatten", x),
        g.op("Transpose", weight(WIDTH, 512), perm=[1, 0]),
        name="dense",
    )
    return g.model({g.linear(g.op("Tanh", x), WIDTH, WIDTH, name="head"): ["N", WIDTH]})


def dequantizers(model):
    """The scales of each DequantizeLinear, and the type of what it reads if that is stored."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    nodes = [node for node in model.graph.node if node.op_type == "DequantizeLinear"]
    scales = {stored[node.input[1]].tobytes() for node in nodes}
    return scales, {stored[node.input[0]].dtype.name for node in nodes if node.input[0] in stored}


@pytest.mark.parametrize(
    ("most", "target", "stored_as"),
    [
        (63, "cpu", "int8"),
        (127, "cpu", "uint8"),
        (127, "fbgemm", "uint8"),
        (127, "vnni", "int8"),
        (127, "tensorrt", "int8"),
    ],
)
def test_trained_quantizers_are_kept(daemon, most, target, stored_as):
    model = trained(most)
    calibration = daemon.calibrate(model, samples(model))
    result = daemon.quantize(calibration, target=target, ignored_scope={"names": ["head"]})
    scales, types = dequantizers(onnx.load_from_string(result.model))
    assert (scales, types) == (dequantizers(model)[0], {stored_as})
    feed = samples(model, 4, seed=2)
    (expected,), (actual,) = (run(m, feed, fused=False).values() for m in (model, result.model))
    assert sqnr_db(expected, actual) > 80
    assert result.job["result"]["layers"] == {"quantized": 3, "total": 4}
    assert result.job["result"]["integer_kernel_share"] > 0.7
    if target != "tensorrt":
        assert [node.op_type for node in load(result.model)[1].graph.node].count("QLinearConv") == 2


@pytest.mark.parametrize("target", ["cpu", "fbgemm", "vnni"])
def test_trained_weights_overflow_only_where_calibrated_ones_do(daemon, target):
    def saturates(model, **recipe):
        result = daemon.quantize(daemon.calibrate(model, samples(model)), target=target, **recipe)
        return "saturates_here" in [warning["code"] for warning in result.report["warnings"]]

    expected = saturates(dense_net(), form="static")
    assert saturates(trained(127), ignored_scope={"names": ["head"]}) == expected


@pytest.mark.parametrize("recipe", [{}, {"target": "qnn"}])
def test_the_layers_that_training_left_in_float_are_quantized(daemon, recipe):
    model = trained(63)
    result = daemon.quantize(daemon.calibrate(model, samples(model)), **recipe)
    assert len(result.model) < 0.3 * model.ByteSize()
    assert result.job["result"]["weight_share"] > 0.99
    assert dequantizers(onnx.load_from_string(result.model))[0] >= dequantizers(model)[0]
    assert_close(model, result.model, samples(model, 4, seed=2), 25)


@pytest.mark.parametrize(("gain", "kernels"), [(1.5, 1), (-1.5, 0)])
@pytest.mark.parametrize("scales", [0.01, [0.01, 0.02] * 16])
def test_batch_normalization_goes_into_trained_scales(daemon, scales, gain, kernels):
    g = Graph()
    x = rounded(g, g.input("x", ["N", 16, 4, 4]), 0.04, np.uint8(128))
    zeros = np.zeros(np.shape(scales), np.int8)
    weight = rounded(g, g.weight(32, 16, 3, 3, scale=0.1), scales, zeros, axis=0)
    x = g.batch_norm(g.op("Div", g.op("Conv", x, weight), np.full((32, 1, 1), gain)), 32)
    model = g.model({rounded(g, g.op("Relu", x), 0.02, np.uint8(0)): ["N", 32, 2, 2]})
    result = daemon.quantize(daemon.calibrate(model, samples(model)))
    assert result.job["result"]["integer_kernel_share"] == kernels
    assert_close(model, result.model, samples(model, 4, seed=2), 45)


def test_trained_weights_of_four_bits_are_packed(daemon):
    model = trained(7, helper.tensor_dtype_to_np_dtype(TensorProto.INT4), opset=21)
    result = daemon.quantize(daemon.calibrate(model), activations="float")
    assert dequantizers(onnx.load_from_string(result.model))[1] == {"int4"}
    assert_close(model, result.model, samples(model, 4, seed=2), 25)


# Custom operators


def with_custom(after=feed_forward):
    g = Graph()
    x = feed_forward(g, g.input("x", ["N", "T", WIDTH]))
    x = g.op("Squash", g.op("Squash", x, domain="org.example"), domain="org.example")
    return g.model({after(g, x): ["N", "T", WIDTH]}, domains=["org.example"])


def without_custom(content):
    model = onnx.load_from_string(content)
    custom = [node for node in model.graph.node if node.domain == "org.example"]
    assert len(custom) == 2
    for node in custom:
        node.op_type, node.domain = "Tanh", ""
    return model


@pytest.mark.parametrize("has_library", [False, True])
def test_a_custom_operator_is_kept(tmp_path, has_library):
    model, result = with_custom(), tmp_path / "result.onnx"
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **samples(model))
    with_data = [tmp_path / "data.npz", "--custom-operators", LIBRARY]
    arguments = with_data if has_library else ["--recipe", '{"activations": "dynamic"}']
    done = run_calibd("quantize", tmp_path / "model.onnx", *arguments, "-o", result)
    assert done.returncode == 0, done.stderr
    assert result.stat().st_size < 0.34 * model.ByteSize()
    plain = [
        without_custom(content) for content in (model.SerializeToString(), result.read_bytes())
    ]
    assert_close(*plain, samples(model, 4, seed=2), 28)


def test_what_needs_the_library_names_it(daemon):
    model = with_custom()
    problem = daemon.failure(daemon.start_fit(daemon.calibrate(model), samples(model)))
    assert problem["code"] == "custom_operator"
    assert "Squash of 'org.example'" in problem["detail"]
    assert "--custom-operators" in problem["detail"]

    untyped = with_custom(lambda g, x: g.op("Cast", x, to=TensorProto.FLOAT))
    assert "its result's type" in daemon.post("/v1/models", data=untyped).problem()

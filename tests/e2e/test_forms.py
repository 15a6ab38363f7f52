"""The recipe's `form`, `layers` and `operators`, and what the report says of the result."""

import numpy as np
import pytest
from builders import Graph, dense_net, samples
from onnx import TensorProto
from qdq import Case
from results.judge import load

WIDTH, WORDS = 128, 600
GRID = {"int8": TensorProto.INT8, "int4": TensorProto.INT4}


@pytest.fixture(scope="module")
def wide(daemon):
    model = dense_net(sizes=(256, 256, 256, 64))
    return Case(daemon, model, samples(model, 128), batch_size=16)


@pytest.fixture(scope="module")
def tied(daemon):
    """The head is the table's transpose, as a copy."""
    g = Graph()
    table = g.rng.standard_normal((WORDS, WIDTH))
    x = g.op("Gather", table, g.input("ids", ["N", 12], np.int64), name="table")
    x = g.op("Tanh", g.linear(x, WIDTH, WIDTH, name="inner"))
    model = g.model({g.op("MatMul", x, table.T.copy(), name="head", out="y"): ["N", 12, WORDS]})
    return Case(daemon, model, {"ids": g.rng.integers(0, WORDS, (64, 12))})


@pytest.fixture(scope="module")
def recurrent(daemon):
    g = Graph()
    x = g.op("Transpose", g.input("x", ["N", 20, 64]), perm=[1, 0, 2])
    weights = (g.weight(1, 4 * WIDTH, size, scale=size**-0.5) for size in (64, WIDTH))
    x = g.op("LSTM", x, *weights, hidden_size=WIDTH, name="lstm")
    model = g.model({g.linear(x, WIDTH, 8, name="head", out="y"): [20, 1, "N", 8]})
    return Case(daemon, model, samples(model, 40))


def forms(result):
    return {name: layer["form"] for name, layer in result.layers.items() if "form" in layer}


def stored_values(result, dtype):
    tensors = (t for t in result.stored.values() if t.data_type == GRID[dtype] and len(t.dims) > 1)
    return sorted(int(np.prod(tensor.dims)) for tensor in tensors)


@pytest.mark.parametrize(
    ("form", "kernels", "least_db"),
    [
        ("static", 1, 28),
        ("dynamic", 1, 28),
        ("rowwise", 1, 28),
        ("blocked", 1, 15),
        ("stored", 0, 36),
    ],
)
def test_one_form_serves_every_layer(wide, form, kernels, least_db):
    result = wide.quantize(form=form)
    assert set(forms(result).values()) == {form}
    assert result.report["integer_kernel_share"] == kernels
    assert result.report["weight_share"] > 0.99
    assert len(result.bytes) < 0.3 * result.report["float_size_bytes"]
    assert result.sqnr_db(wide.model, samples(wide.model, seed=4), fused=True) > least_db
    assert wide.quantize(**result.report["recipe"]).bytes == result.bytes


def test_each_layer_gets_the_form_that_is_named(wide):
    layers = {"gemm1": {"form": "float"}, "gemm2": {"form": "blocked", "weights": "int4"}}
    result = wide.quantize(layers=layers)
    assert forms(result).items() >= {"gemm1": "float", "gemm2": "blocked"}.items()
    assert forms(result)["gemm3"] != "float"
    assert result.report["weight_share"] == pytest.approx(5 / 9, abs=0.01)
    assert "weight1" in result.warnings["weights_in_float"]
    assert wide.quantize(**result.report["recipe"]).bytes == result.bytes


@pytest.mark.parametrize(
    ("layers", "code", "cause"),
    [
        ({"gemm1": {"form": "table"}}, "form_not_possible", "no Gather"),
        ({"relu1": {"form": "stored"}}, "form_not_possible", "no weight"),
        ({"gemm1": {"form": "blocked", "weights": "int8"}}, "form_not_possible", "operators"),
        ({"gem1": {"form": "float"}}, "scope_unmatched", "gemm1"),
    ],
)
def test_an_impossible_entry_names_its_cause(wide, layers, code, cause):
    error = wide.refusal(layers=layers)
    assert error["code"] == code
    assert cause in error["detail"]


def test_the_runtimes_own_operators_come_only_by_asking(recurrent):
    standard, own = recurrent.quantize(), recurrent.quantize(operators="onnxruntime")
    assert {node.domain for node in standard.nodes.values()} == {""}
    assert forms(standard)["lstm"] == "stored"
    assert standard.report["weight_share"] > 0.95
    assert standard.report["integer_kernel_share"] < 0.02
    assert "lstm" in standard.warnings["faster_with_operators"]
    assert "DynamicQuantizeLSTM" in own.types
    assert own.report["integer_kernel_share"] > 0.98
    assert "faster_with_operators" not in own.warnings
    assert own.sqnr_db(recurrent.model, recurrent.data, fused=True) > 25


def test_a_layer_left_in_float_counts_against_the_shares(recurrent):
    result = recurrent.quantize(keep_float=["lstm"])
    assert result.report["integer_kernel_share"] <= 8 / (8 + 4 * (64 + WIDTH)) + 1e-6
    assert result.report["weight_share"] < 0.02
    assert "weights_in_float" in result.warnings


@pytest.mark.parametrize(
    ("recipe", "dtype"),
    [
        ({}, "int8"),
        ({"form": "static"}, "int8"),
        ({"activations": "dynamic"}, "int8"),
        ({"activations": "float", "weights": "int4"}, "int4"),
    ],
)
def test_a_tied_weight_is_stored_once(tied, recipe, dtype):
    result = tied.quantize(**recipe)
    assert stored_values(result, dtype) == [WIDTH * WIDTH, WIDTH * WORDS]
    assert result.layers["head"]["integer_kernel"]
    assert result.layers["table"]["form"] == "table"
    assert result.sqnr_db(tied.model, tied.data, fused=True) > (28 if dtype == "int8" else 14)


def test_layers_that_share_a_weight_move_together(tied):
    result = tied.quantize(size={"max_ratio": 0.11})
    table, head = (result.layers[name]["weight"] for name in ("table", "head"))
    assert table["dtype"] == head["dtype"] != "int8"


def test_keep_float_is_read_as_layers_and_not_written(wide):
    assert wide.quantize(keep_float=[]).bytes == wide.quantize().bytes
    name = next(iter(forms(wide.plain())))
    result = wide.plain(keep_float=[name])
    assert result.layers[name]["form"] == "float" and "keep_float" not in result.report["recipe"]
    assert wide.quantize(**result.report["recipe"]).bytes == result.bytes


def test_a_kernel_that_the_runtime_does_not_give_is_not_counted(wide):
    result = wide.plain(weights="int4")
    assert result.report["integer_kernel_share"] == 0


def test_a_file_that_does_not_shrink_says_so(daemon):
    model = dense_net(sizes=(4, 4, 2))
    assert "not_smaller" in Case(daemon, model, samples(model)).quantize(form="static").warnings


def test_tune_times_the_forms_and_its_recipe_needs_no_clock(wide):
    result = wide.quantize(tune=True)
    reasons = {decision["field"]: decision["reason"] for decision in result.report["decisions"]}
    assert "plans timed here" in reasons["tune"]
    assert "tune" not in result.report["recipe"]
    assert wide.quantize(**result.report["recipe"]).bytes == result.bytes


def test_a_max_pool_after_a_float_layer_stays_in_float(daemon):
    """ONNX Runtime's MaxPool of bytes is very slow unless an integer Conv comes before it."""
    g = Graph()
    x = g.op("Relu", g.conv(g.input("x", ["N", 3, 32, 32]), 3, 64, name="stem"))
    x = g.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = g.op("Relu", g.conv(g.op("Relu", g.conv(x, 64, 128)), 128, 128))
    model = g.model({g.conv(x, 128, 8, 1, out="y"): ["N", 8, 16, 16]})
    result = Case(daemon, model, samples(model)).quantize(layers={"stem": {"form": "stored"}})
    kernels = [node.op_type for node in load(result.bytes)[1].graph.node]
    assert kernels.index("MaxPool") < kernels.index("QuantizeLinear") < kernels.index("QLinearConv")


@pytest.mark.parametrize("form", ["static", "stored"])
def test_six_bits_save_a_quarter_and_keep_their_kernel(wide, form):
    six, eight = (wide.quantize(form=form, weights=dtype) for dtype in ("int6", "int8"))
    assert len(six.bytes) < 0.8 * len(eight.bytes)
    assert six.report["integer_kernel_share"] == eight.report["integer_kernel_share"]
    assert six.sqnr_db(wide.model, samples(wide.model, seed=4), fused=True) > 24

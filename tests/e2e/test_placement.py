"""Which operators and tensors are quantized, and the recipe fields that change it."""

import numpy as np
import pytest
from builders import Graph, run, samples
from qdq import Case

CONVS = {f"conv{number}" for number in range(1, 7)}
LINEARS = {"query", "key", "value", "project", "expand", "reduce"}


def test_static_quantizes_a_convolutional_model_end_to_end(convolutional):
    result = convolutional.quantize(form="static")
    assert result.quantized_layers() == CONVS | {"gemm1"}
    assert result.input("add1", 0) and result.input("add1", 1)
    assert result.input("gemm1", 2).dtype == "int32"
    assert result.output("gemm1") is None
    assert "BatchNormalization" not in result.types
    assert result.report["integer_kernel_share"] == 1
    assert result.sqnr_db(convolutional.model, samples(convolutional.model, seed=9), True) > 30


def test_default_leaves_the_glue_of_a_transformer_in_float(attention):
    result = attention.plain()
    assert result.quantized_layers() == LINEARS
    for name, node in result.nodes.items():
        if node.op_type in ("Softmax", "LayerNormalization", "Erf", "Add", "Mul", "Div"):
            assert all(result.input(name, slot) is None for slot in range(len(node.input))), name
    assert result.report["recipe"]["mode"] == "int8_transformer"
    assert "attention probabilities" in result.layers["context"]["reason"]


def test_one_quantizer_serves_a_fan_out(attention):
    result = attention.plain()
    readers = (result.producers[result.nodes[name].input[0]] for name in ("query", "key", "value"))
    assert len({reader.input[0] for reader in readers}) == 1


def test_transformer_mode_quantizes_scores_symmetrically(attention):
    result = attention.plain(mode="int8_transformer")
    assert result.quantized_layers() == LINEARS | {"scores"}
    for slot in (0, 1):
        assert (result.input("scores", slot).dtype, result.input("scores", slot).zero_point) == (
            "int8",
            0,
        )
    assert result.input("query").dtype == "uint8"
    assert result.sqnr_db(attention.model, attention.data, True) > 25


def test_mixed_mode_quantizes_both_products(attention):
    result = attention.plain(mode="int8_mixed")
    assert result.quantized_layers() == LINEARS | {"scores", "context"}
    assert result.sqnr_db(attention.model, attention.data, True) > 25


def test_symmetric_mode_is_unsigned_where_nothing_is_negative(convolutional):
    result = convolutional.plain(mode="int8_sym")
    first, second = result.input("conv1"), result.input("conv2")
    assert (first.dtype, first.zero_point, second.dtype, second.zero_point) == (
        "int8",
        0,
        "uint8",
        0,
    )
    assert first.scale == pytest.approx(np.abs(convolutional.data["input"]).max() / 127)
    assert result.sqnr_db(convolutional.model, convolutional.data, True) > 25


def test_activation_matmuls_and_elementwise(attention, convolutional):
    assert "scores" in attention.plain(activation_matmuls=True).quantized_layers()
    assert convolutional.plain(elementwise="none").layers.keys().isdisjoint({"add1"})
    assert convolutional.plain().layers["add1"]["quantized"]


def test_movers_and_concat_inputs_share_one_scale(convolutional):
    result = convolutional.plain()
    assert result.input("maxpool1").scale == result.input("conv4").scale
    scales = {float(result.input("concat1", slot).scale) for slot in (0, 1)}
    assert scales == {float(result.input("conv6").scale)}
    ranges = convolutional.ranges(method="minmax")["ranges"]
    assert ranges["relu4_out"] != ranges["relu5_out"]
    assert max(ranges["relu4_out"][1], ranges["relu5_out"][1]) == ranges["concat1_out"][1]


def test_a_quantizer_moves_above_a_slice_but_takes_the_range_of_what_is_used(daemon):
    g = Graph()
    kept = g.op("Slice", g.op("Tanh", g.input("x", ["N", 16])), [0], [8], [1])
    model = g.model({g.dense(kept, 8, 4, out="y"): ["N", 4]})
    data = samples(model)
    data["x"][:, :8] *= 0.01
    result = Case(daemon, model, data).plain()
    assert result.output("tanh1").scale == result.input("gemm1").scale < 0.001


def test_conflicting_overrides_in_a_group_are_refused(convolutional):
    overrides = {"relu4_out": {"dtype": "uint8"}, "relu5_out": {"dtype": "uint16"}}
    error = convolutional.refusal(overrides=overrides)
    assert error["code"] == "conflicting_settings"
    assert "relu4_out" in error["detail"] and "relu5_out" in error["detail"]


def test_streamline_off_quantizes_every_layer_output(dense, attention):
    assert dense.plain().output("gemm2") is None
    result = dense.plain(streamline=False)
    assert result.output("gemm2").dtype == "uint8"
    assert len(np.unique(run(result.bytes, dense.data)["logits"])) <= 256
    replayed = attention.plain(streamline=False)
    assert replayed.types.count("QuantizeLinear") > attention.plain().types.count("QuantizeLinear")
    assert replayed.sqnr_db(attention.model, attention.data) > 25


def test_fuse(convolutional, daemon):
    assert convolutional.plain().output("conv2") is None
    assert convolutional.plain(fuse=False).output("conv2").zero_point > 0
    named = convolutional.plain(fuse=[["conv2", "batchnormalization2", "relu2"]])
    assert named.bytes == convolutional.plain().bytes
    assert "relu9" in convolutional.refusal(fuse=[["conv2", "relu9"]])["detail"]
    assert convolutional.refusal(fuse=[["conv2", "relu1"]])["code"] == "not_fusable"

    g = Graph()
    gated = g.op("Tanh", g.conv(g.input("x", ["N", 3, 8, 8]), 3, 4))
    model = g.model({g.conv(gated, 4, 4, out="y"): ["N", 4, 8, 8]})
    case = Case(daemon, model, samples(model))
    assert case.plain().output("conv1")
    assert case.plain(fuse=[["conv1", "tanh1"]]).output("conv1") is None


@pytest.mark.parametrize(
    ("scope", "ignored"),
    [
        ({"names": ["conv2"]}, {"conv2"}),
        ({"names": ["batchnormalization2"]}, {"conv2"}),
        ({"patterns": ["conv[12]"]}, {"conv1", "conv2"}),
        ({"types": ["Gemm"], "names": ["conv6"]}, {"gemm1", "conv6"}),
        ({"subgraphs": [{"inputs": ["conv2"], "outputs": ["conv4"]}]}, {"conv2", "conv3", "conv4"}),
        ({"names": ["nothing"], "patterns": ["onv1"], "validate": False}, set()),
    ],
)
def test_ignored_scope(convolutional, scope, ignored):
    result = convolutional.plain(ignored_scope=scope)
    assert result.quantized_layers() == (CONVS | {"gemm1"}) - ignored
    assert all("ignored_scope" in result.layers[name]["reason"] for name in ignored)


def test_the_runtime_does_not_quantize_an_ignored_layer_by_itself(daemon):
    g = Graph()
    stem = g.op("Relu", g.conv(g.input("x", ["N", 3, 8, 8]), 3, 8))
    weight = g.rng.standard_normal((8, 8, 1, 1)) * np.logspace(-4, 0, 8).reshape(8, 1, 1, 1)
    ignored = g.op("Conv", stem, weight, name="ignored")
    ends = [g.conv(source, 8, 4, out=name) for source, name in ((ignored, "y"), (stem, "z"))]
    model = g.model({name: ["N", 4, 8, 8] for name in ends})
    case = Case(daemon, model, samples(model))
    result = case.plain(ignored_scope={"names": ["ignored"]})
    assert result.producers[result.nodes["ignored"].input[0]].op_type == "Sum"
    fused, unfused = (result.sqnr_db(model, case.data, fused) for fused in (True, False))
    assert fused == pytest.approx(unfused, abs=0.2)


def test_only_scope_and_keep_float(convolutional):
    only = convolutional.plain(only_scope={"types": ["Conv"]}, ignored_scope={"names": ["conv1"]})
    assert only.quantized_layers() == CONVS - {"conv1"}
    assert convolutional.plain(keep_float=["gemm1"]).quantized_layers() == CONVS


@pytest.mark.parametrize(
    ("scope", "named"),
    [
        ({"names": ["conv_2"]}, "the nearest is 'conv2'"),
        ({"patterns": ["onv1"]}, "onv1"),
        ({"patterns": ["conv("]}, "conv("),
        ({"types": ["LSTM"]}, "LSTM"),
        ({"subgraphs": [{"inputs": ["conv4"], "outputs": ["conv2"]}]}, "no path"),
        ({"patterns": [".*"]}, "none of the model's 7 layers"),
    ],
)
def test_a_bad_scope_is_named(convolutional, scope, named):
    assert named in convolutional.refusal(ignored_scope=scope)["detail"]


def test_a_branch_that_no_sample_took_still_shrinks_and_is_reported(daemon):
    g = Graph()
    x = g.op("Relu", g.dense(g.input("x", ["N", 8]), 8, 8))
    branches = {}
    for side in ("then_branch", "else_branch"):
        inner = g.nested()
        branches[side] = inner.graph({inner.dense(x, 8, 4, name=side): ["N", 4]})
    taken = g.op("Greater", g.op("ReduceMax", x, keepdims=0), -1.0)
    model = g.model({g.op("If", taken, out="y", **branches): ["N", 4]})
    result = Case(daemon, model, samples(model)).quantize(form="static")
    assert result.layers["then_branch"]["form"] == "static"
    assert result.layers["else_branch"]["form"] == "stored"
    assert "else_branch" in result.warnings["branch_not_reached"]


def test_the_report_traces_the_scales_in_the_model(convolutional):
    result = convolutional.quantize(form="static")
    for name in CONVS:
        layer = result.layers[name]
        assert layer["inputs"][0]["scale"] == result.input(name).scale
        assert layer["weight"]["scale"]["max"] == result.weight(name).scale.max()
    assert result.layers["conv1"]["multiply_adds"] == 16 * 16 * 8 * 27

"""Passes for any model: shapes, ranges, convolutions over time, and what the file sheds."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from builders import Graph, conv_net, dense_net, samples
from onnx import numpy_helper
from qdq import Case
from test_encoder_passes import EXACT
from test_evaluations import assert_layers_add_up


def resized_positions():
    """As a vision transformer has it, with channels last and sizes that pass through the table."""
    g = Graph()
    x = g.conv(g.input("x", ["N", 3, "H", "W"]), 3, 64, kernel=1)
    channels, area = (g.op("Slice", g.op("Shape", x), [a], [b]) for a, b in ((1, 2), (2, 4)))
    table = g.op("Reshape", g.weight(1, 576, 64), g.op("Concat", [1, 24, 24], channels, axis=0))
    table = g.op("Transpose", table, perm=[0, 3, 1, 2])
    sizes = g.op("Concat", g.op("Slice", g.op("Shape", table), [0], [2]), area, axis=0)
    parts = x, g.op("Resize", table, "", "", sizes, mode="cubic")
    y = g.op("Add", *(g.op("Transpose", part, perm=[0, 2, 3, 1]) for part in parts))
    return g.model({y: ["N", "H", "W", 64]})


def running_types(content, folder):
    """The operators of the main graph and of each branch, once the runtime has loaded them."""
    options = ort.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(folder / "built.onnx")
    ort.InferenceSession(content, options)
    graph = onnx.load(folder / "built.onnx").graph
    graphs = {a.name: a.g for node in graph.node for a in node.attribute if a.HasField("g")}
    return {name: [node.op_type for node in g.node] for name, g in (graphs | {"": graph}).items()}


def test_what_depends_on_shapes_is_folded_for_the_usual_ones(daemon, tmp_path):
    model = resized_positions()
    case = Case(daemon, model, samples(model, 4, free=16))
    assert "If" in case.quantize(size={"max_ratio": 0.3}).types
    result = case.quantize(**EXACT)
    running = running_types(result.bytes, tmp_path)
    assert "Resize" in running["else_branch"]
    assert "Resize" not in running["then_branch"] + running[""]
    assert len(result.bytes) < 0.55 * model.ByteSize()
    for count, size in (1, 16), (3, 16), (2, 9):
        assert result.sqnr_db(model, samples(model, count, free=size), fused=True) > 70


def test_input_shapes_lets_the_runtime_fold_without_a_branch(daemon, tmp_path):
    model = resized_positions()
    case = Case(daemon, model, samples(model, 4, free=16))
    running = running_types(case.quantize(input_shapes={"x": [1, 3, 20, 20]}).bytes, tmp_path)
    assert not {"If", "Resize"} & set(running[""])


def test_a_shift_before_a_padded_convolution_is_a_normalization(daemon):
    g = Graph()
    x = g.op("Relu", g.conv(g.input("x", ["N", 3, "H", "W"]), 3, 16))
    y = g.conv(g.op("Add", g.op("Mul", x, 1.5), -0.25), 16, 16, group=16)
    model = g.model({y: ["N", 16, "H", "W"]})
    result = Case(daemon, model, samples(model, 4, free=12)).quantize(**EXACT)
    assert "BatchNormalization" in result.types and "Add" not in result.types
    assert result.sqnr_db(model, samples(model, 3, free=7), fused=True) > 70


def leaky_floor(g, x):
    return g.op("Max", g.op("LeakyRelu", x, alpha=0.2), -0.4)


def pooled_relu(g, x):
    return g.op("Relu", g.op("MaxPool", x, kernel_shape=[1, 1]))


def hard_swish(g, x):
    return g.op("HardSwish", x)


def two_convolutions(between):
    g = Graph(opset=14)
    x = g.op("Conv", g.input("x", ["N", 16, 8, 8]), g.weight(16, 16, 1, 1), name="first")
    return g.model({g.conv(between(g, x), 16, 16): ["N", 16, 8, 8]})


@pytest.mark.parametrize(
    ("between", "low"), [(leaky_floor, -2), (pooled_relu, 0), (hard_swish, -3)]
)
def test_a_range_leaves_out_what_the_next_operators_discard(daemon, between, low):
    model = two_convolutions(between)
    case = Case(daemon, model, samples(model))
    recipe = {"form": "static", "elementwise": "gated", "simplify": True, "equalize": False}
    narrow, whole = case.quantize(**recipe), case.quantize(**recipe, method="minmax")
    grid = narrow.output("first")
    assert -grid.zero_point * grid.scale == pytest.approx(low, abs=1e-4)
    assert whole.output("first").scale > 1.3 * grid.scale
    unseen = samples(model, seed=2)
    assert narrow.sqnr_db(model, unseen, fused=True) > whole.sqnr_db(model, unseen, fused=True)


def test_a_floor_costs_no_operator_in_integers(daemon, tmp_path):
    model = two_convolutions(leaky_floor)
    case = Case(daemon, model, samples(model))
    running = running_types(case.quantize(form="static", simplify=True).bytes, tmp_path)[""]
    assert "QLinearLeakyRelu" in running and not {"Max", "Clip"} & set(running)


@pytest.mark.parametrize(
    ("kernel", "shape", "options"),
    [
        ([3], ["T"], {"strides": [2]}),
        ([3], ["T"], {"dilations": [2], "pads": [3, 1]}),
        ([1], ["T"], {}),
        ([4], ["T"], {"auto_pad": "SAME_LOWER"}),
        ([1, 2], [1, "T"], {"pads": [0, 1, 0, 0]}),
        ([2, 1], ["T", 1], {"strides": [2, 1]}),
    ],
    ids=str,
)
def test_a_convolution_over_time_becomes_a_product(daemon, tmp_path, kernel, shape, options):
    g = Graph()
    x = g.input("x", ["N", 128, *shape])
    for _ in range(2):
        x = g.gelu(
            g.op("Conv", x, g.weight(128, 128, *kernel, scale=0.06), g.weight(128), **options)
        )
    model = g.model({x: ["N", 128, *[None] * len(shape)]})
    case = Case(daemon, model, samples(model, 4, free=16))
    result = case.quantize(**EXACT)
    assert result.types.count("MatMul") == result.types.count("Transpose") == 2
    assert running_types(result.bytes, tmp_path)[""].count("Erf") == 0
    assert result.sqnr_db(model, samples(model, 2, free=23), fused=True) > 70
    assert case.quantize(form="dynamic", simplify=True).report["integer_kernel_share"] == 1


def test_the_file_sheds_what_no_loader_reads(daemon):
    model, trace = dense_net(), 'File "/home/author/train.py", line 7'
    onnx.helper.set_model_props(model, {"labels": "cat, dog"})
    model.graph.output[0].doc_string = "One score for each label"
    model.graph.metadata_props.add(key="pkg.torch.export.signature", value=trace)
    for node in model.graph.node:
        node.doc_string = trace
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
        node.metadata_props.add(key="layer_ann", value="cpu")
    result = Case(daemon, model, samples(model)).plain()
    assert b"author" not in result.bytes and not result.model.graph.value_info
    assert result.model.metadata_props == model.metadata_props
    assert result.model.graph.output[0].doc_string == "One score for each label"
    assert [entry.key for entry in result.nodes["gemm1"].metadata_props] == ["layer_ann"]


def test_wide_indices_are_stored_in_the_bytes_that_they_need(daemon):
    g = Graph()
    x = g.dense(g.input("x", ["N", 16]), 16, 300)
    model = g.model({g.op("Gather", x, g.rng.integers(-300, 300, 20_000), axis=1): ["N", 20_000]})
    result = Case(daemon, model, samples(model, 4)).quantize(**EXACT)
    assert len(result.bytes) < 2 * 20_000 + 14_000
    assert result.sqnr_db(model, samples(model), fused=True) > 70


@pytest.mark.parametrize("form", ["static", "stored", "auto"])
def test_a_pruned_weight_takes_room_only_for_its_values(daemon, form):
    model = dense_net(sizes=(256, 256, 256))
    for weight in (weight for weight in model.graph.initializer if len(weight.dims) == 2):
        values = numpy_helper.to_array(weight).copy()
        values[np.abs(values) < np.quantile(np.abs(values), 0.95)] = values[100:110] = 0
        weight.CopyFrom(numpy_helper.from_array(values, weight.name))
    result = Case(daemon, model, samples(model)).quantize(form=form, rounding="compensated")
    assert len(result.bytes) < 0.06 * model.ByteSize()
    assert result.sqnr_db(model, samples(model, seed=2), fused=True) > 28
    assert form != "static" or result.report["integer_kernel_share"] == 1


def test_long_names_go_and_sensitivity_still_finds_the_layers(daemon):
    stem = "model/encoder/block/convolution/BiasAdd;" * 4
    model = onnx.compose.add_prefix(conv_net(), stem, rename_inputs=False, rename_outputs=False)
    result = daemon.quantize(daemon.calibrate(model, samples(model)), form="static")
    assert result.model.count(stem.encode()) == result.job["result"]["layers"]["total"]
    assert_layers_add_up(daemon, result.job, samples(model))


@pytest.mark.parametrize("approximate", [True, False])
def test_a_gelu_from_jax_becomes_one_operator(daemon, approximate):
    g = Graph()
    x = g.dense(g.input("x", ["N", 16]), 16, 16)
    cube = g.op("Mul", x, g.op("Mul", x, g.op("Mul", 0.044715, x)))
    tanh = g.op("Tanh", g.op("Mul", (2 / np.pi) ** 0.5, g.op("Add", x, cube)))
    gate = g.op("Add", 1.0, tanh if approximate else g.op("Erf", g.op("Mul", x, 0.5**0.5)))
    model = g.model({g.op("Mul", x, g.op("Mul", 0.5, gate)): ["N", 16]})
    result = Case(daemon, model, samples(model, 4)).quantize(**EXACT)
    assert "Gelu" in result.types
    assert result.sqnr_db(model, samples(model, seed=2), fused=True) > 85


def test_a_gelu_after_scaled_rows_is_fused(daemon, tmp_path):
    g = Graph()
    x = g.op("MatMul", g.input("x", ["N", 4, 16]), g.weight(16, 16))
    model = g.model({g.gelu(x): ["N", 4, 16]})
    result = Case(daemon, model, samples(model, 4)).quantize(form="rowwise", simplify=True)
    assert "Erf" not in running_types(result.bytes, tmp_path)[""]
    assert result.sqnr_db(model, samples(model, seed=2), fused=True) > 30


def test_a_model_with_short_names_draws_the_same_noise(daemon):
    g, stem = Graph(), "model/decoder/flow/sampler/" * 8
    x = g.dense(g.input("x", ["N", 16]), 16, 16, out=stem + "mean")
    y = g.op("Add", x, g.op("RandomNormalLike", x, out=stem + "noise"))
    model = g.model({y: ["N", 16]})
    result = daemon.quantize(daemon.calibrate(model, samples(model)), form="stored")
    assert (stem + "mean").encode() not in result.model
    data = daemon.upload_dataset(samples(model, seed=2))
    assert daemon.evaluate(job=result.job["id"], dataset=data)["sqnr_db"] > 35

"""Output for other runtimes, against the rules of docs/targets.md. tests/runtimes runs it there."""

import numpy as np
import onnx
import pytest
from awkward import CASES
from builders import Graph, conv_net, run, samples, transformer
from numpy.testing import assert_allclose
from qdq import Case


def upsampler():
    g = Graph()
    x = g.op("Relu", g.conv(g.input("input", ["N", 3, 8, 8]), 3, 4))
    g.op("ConvTranspose", x, g.weight(4, 6, 2, 2), g.weight(6), strides=[2, 2], out="y")
    return g.model({"y": ["N", 6, 16, 16]})


def quantized(daemon, model, **recipe):
    case = Case(daemon, model, samples(model))
    result = case.quantize(check=False, **recipe)
    assert result.sqnr_db(model, case.data) > 20
    assert {node.domain for node in result.nodes.values()} == {""}
    assert result.quantized_layers()
    return result


def quantizers(result):
    slots = [(name, slot) for name, node in result.nodes.items() for slot in range(len(node.input))]
    return [found for name, slot in slots if (found := result.input(name, slot))]


def output_channel_axis(node):
    transposed = any(a.name == "transB" and a.i for a in node.attribute)
    return 0 if node.op_type == "Conv" or transposed else 1


@pytest.mark.parametrize("build", [conv_net, transformer, upsampler])
def test_tensorrt(daemon, build):
    result = quantized(daemon, build(), target="tensorrt")
    for quantizer in quantizers(result):
        assert quantizer.dtype == "int8"  # so no bias is quantized
        assert not quantizer.zero_point.any()
        assert quantizer.zero_point.size == quantizer.scale.size
        assert (quantizer.scale > 0).all()
        assert quantizer.levels is not None or quantizer.scale.size == 1
    for name in result.quantized_layers():
        weight, axis = result.weight(name), output_channel_axis(result.nodes[name])
        assert result.input(name)
        if weight.levels is not None:
            assert weight.attributes["axis"] == axis
            assert weight.scale.size == weight.levels.shape[axis]


@pytest.mark.parametrize(
    "recipe",
    [
        {"activations": {"dtype": "uint8"}},
        {"activations": {"dtype": "int4"}},
        {"activations": {"dtype": "dynamic"}},
        {"activations": {"per_channel": True}},
        {"symmetric": False},
        {"weights": {"dtype": "int16"}},
        {"overrides": {"input": {"symmetric": False}}},
    ],
    ids=str,
)
def test_what_tensorrt_cannot_parse_is_refused(daemon, recipe):
    case = Case(daemon, conv_net(), samples(conv_net(), 2))
    assert "tensorrt" in case.refusal(target="tensorrt", **recipe)["detail"]


@pytest.mark.parametrize("target", ["tensorrt", "openvino"])
def test_a_float_bias_is_judged_in_float(daemon, target):
    g = Graph()
    tiny = g.weight(4, 4, 1, 1, scale=1e-9)  # int32 cannot hold the bias at this scale
    x = g.op("Conv", g.input("x", ["N", 4, 6, 6]), tiny, g.weight(4, scale=4))
    model = g.model({g.conv(x, 4, 4): ["N", 4, 6, 6]})
    calibration = daemon.calibrate(model, samples(model))
    report = daemon.quantize(calibration, target=target, method="minmax").report
    assert report["check"]["sqnr_db"] > 30


@pytest.mark.parametrize("build", [conv_net, transformer])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_qnn_layers_alone(daemon, build, dtype):
    result = quantized(daemon, build(), target="qnn", mode="int8_transformer", activations=dtype)
    for quantizer in quantizers(result):
        if quantizer.levels is None:
            assert (quantizer.dtype, quantizer.scale.size) == (dtype, 1)
    for name in result.quantized_layers():
        node, weight = result.nodes[name], result.weight(name)
        assert node.op_type != "MatMul" or weight.scale.size == 1
        if len(node.input) == 3:
            bias = result.input(name, 2)
            assert bias.dtype == "int32"
            assert_allclose(bias.scale, result.input(name).scale * weight.scale, rtol=1e-6)
        # An operator runs on the NPU as a unit of DequantizeLinear, itself and QuantizeLinear.
        (reader,) = (other for other in result.nodes.values() if node.output[0] in other.input)
        assert result.output(reader.name if reader.op_type in ("Relu", "Clip") else name), name


def wide_product():
    g = Graph()
    return g.model({g.linear(g.input("x", ["N", 3, 256]), 256, 8): ["N", 3, 8]})


INT4 = {"dtype": "int4", "group_size": 64}
GROUPED = CASES["grouped_transposed_convolution"].build


@pytest.mark.parametrize(
    ("build", "target", "activations", "weights", "cause"),
    [
        (wide_product, "tensorrt", "int8", INT4, "float activations"),
        (wide_product, "tensorrt", "float", INT4 | {"group_size": 32}, "64 or 128"),
        (conv_net, "tensorrt", "float", INT4, "Gemm or MatMul"),
        (wide_product, "tensorrt", "int8", {"group_size": 64}, "only with int4"),
        (wide_product, "openvino", "float", "int2", "int2"),
        (wide_product, "openvino", {"per_channel": True}, "int8", "second axis"),
        (conv_net, "qnn", "uint16", {"symmetric": False, "per_channel": True}, "symmetric"),
        (conv_net, "qnn", "uint16", "uint8", "16-bit"),
        (wide_product, "qnn", "uint16", {"group_size": 64}, "float activations"),
        (wide_product, "qnn", "dynamic", "int8", "dynamic"),
        (GROUPED, "qnn", "int16", "int8", "int16"),
        (GROUPED, "qnn", "uint16", "int4", "8 bits"),
    ],
)
def test_what_a_runtime_does_not_load_is_refused(
    daemon, build, target, activations, weights, cause
):
    calibration = daemon.calibrate(build(), samples(build(), 2))
    recipe = {"target": target, "activations": activations, "weights": weights}
    answer = daemon.start_quantize(calibration, **recipe)
    detail = daemon.failure(answer)["detail"]
    assert target in detail and cause in detail


def test_tensorrt_takes_blocks_of_int4(daemon):
    case = Case(daemon, wide_product(), samples(wide_product()))
    result = case.quantize(target="tensorrt", activations="float", weights=INT4)
    (layer,) = result.quantized_layers()
    assert result.weight(layer).attributes["block_size"] == 64


@pytest.mark.parametrize(("activations", "most"), [("dynamic", 64), ("uint8", 128)])
def test_fbgemm_spares_a_bit_on_one_side_of_each_product(daemon, activations, most):
    calibration = daemon.calibrate(wide_product(), samples(wide_product()))
    result = daemon.quantize(calibration, target="fbgemm", activations=activations)
    arrays = map(onnx.numpy_helper.to_array, onnx.load_from_string(result.model).graph.initializer)
    (weight,) = (array for array in arrays if array.size == 256 * 8)
    assert most / 2 < np.abs(weight.astype(int)).max() <= most
    assert "saturates_here" not in codes(result.report)


def codes(report):
    return {warning["code"] for warning in report["warnings"]}


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ({}, set()),
        ({"weights": {"reduce_range": False}}, {"saturates_without_vnni"}),
        ({"activations": "float"}, {"rounds_activations"}),
    ],
)
def test_openvino_warns_of_what_the_check_cannot_see(daemon, recipe, expected):
    calibration = daemon.calibrate(wide_product(), samples(wide_product()))
    report = daemon.quantize(calibration, target="openvino", **recipe).report
    assert codes(report) & {"saturates_without_vnni", "rounds_activations"} == expected


@pytest.mark.parametrize("opset", [11, 17])
def test_qnn_gets_the_whole_graph(daemon, opset):
    model = transformer(opset=opset)
    calibration = daemon.calibrate(model, samples(model))
    shapes = {"input_ids": [2, 8], "attention_mask": [2, 8]}
    result = daemon.quantize(calibration, target="qnn", input_shapes=shapes)
    assert not codes(result.report) & {"float_on_npu", "free_dimensions", "weights_in_float"}
    assert "depends_on_chip" in codes(result.report)
    assert daemon.quantize(calibration, **result.report["recipe"]).model == result.model

    written = onnx.load_from_string(result.model)
    onnx.checker.check_model(written, full_check=True)
    assert [d.dim_value for d in written.graph.output[0].type.tensor_type.shape.dim] == [2, 8, 32]
    producers = {node.output[0]: node.op_type for node in written.graph.node}
    assert {"LayerNormalization", "Gelu", "Softmax"} <= set(producers.values())
    for node in written.graph.node:
        if node.op_type in ("LayerNormalization", "Gelu", "Softmax", "MatMul", "Add", "Mul"):
            assert {producers.get(name) for name in node.input} == {"DequantizeLinear"}, node.name
    unseen = samples(model, 2, seed=2)
    assert_allclose(run(written, unseen, False)["hidden"], run(model, unseen)["hidden"], atol=0.1)


def test_a_mask_hides_what_no_sample_hid(daemon):
    model = transformer(opset=17)
    unmasked = samples(model) | {"attention_mask": np.ones((32, 8), np.int64)}
    result = daemon.quantize(daemon.calibrate(model, unmasked), target="qnn")
    padded = samples(model, seed=2)
    actual, expected = run(result.model, padded, False), run(model, padded)
    assert_allclose(actual["hidden"], expected["hidden"], atol=0.15)


def test_qnn_keeps_to_the_layers_if_the_whole_graph_collapses(daemon):
    case = CASES["spelled_out_norm_of_rows_of_any_size"]
    calibration = daemon.calibrate(case.build(), case.data(seed=1))
    report = daemon.quantize(calibration, target="qnn").report
    assert report["check"]["sqnr_db"] > 30 and "float_on_npu" in codes(report)
    report = daemon.quantize(
        calibration, target="qnn", elementwise="whole_graph", require={"min_sqnr_db": -100}
    ).report
    assert report["recipe"]["elementwise"] == "whole_graph" and "low_sqnr" in codes(report)


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ({"input_shapes": {"y": [1, 3, 256]}}, "not an input"),
        ({"input_shapes": {"x": [1, 3]}}, "2 sizes"),
        ({"input_shapes": {"x": [1, 4, 256]}}, "axis 1"),
        ({"input_shapes": {"x": [0, 3, 256]}}, "positive"),
        ({"elementwise": "whole_graph", "target": "cpu"}, "qnn"),
    ],
)
def test_wrong_shapes_and_targets_are_refused(daemon, recipe, cause):
    calibration = daemon.calibrate(wide_product(), samples(wide_product(), 2))
    answer = daemon.start_quantize(calibration, **{"target": "qnn"} | recipe)
    assert cause in daemon.failure(answer)["detail"]


MISCOMPUTED = {
    "Resize": (["", [1, 1, 1.5, 1.5]], {}),
    "LRN": ([], {"size": 3}),
    "GroupNormalization": ([np.ones(4), np.zeros(4)], {"num_groups": 2}),
}


def around(operator):
    operands, attributes = MISCOMPUTED[operator]
    g = Graph(opset=21)
    x = g.op(operator, g.conv(g.input("x", ["N", 4, 8, 8]), 4, 4), *operands, **attributes)
    return g.model({g.conv(x, 4, 4): ["N", 4, None, None]})


@pytest.mark.parametrize("operator", MISCOMPUTED)
def test_what_qnn_gets_wrong_is_kept_off_it(daemon, operator):
    model = around(operator)
    result = Case(daemon, model, samples(model)).quantize(target="qnn")
    assert operator not in result.types and "Scan" in result.types
    assert operator in result.warnings["float_on_npu"]
    assert result.sqnr_db(model, samples(model, seed=2)) > 30


@pytest.mark.parametrize("form", ["static", "dynamic", "blocked"])
def test_fixed_sizes_keep_the_integer_kernels(daemon, form):
    case = Case(daemon, wide_product(), samples(wide_product()))
    result = case.quantize(form=form, input_shapes={"x": [2, 3, 256]})
    (output,) = result.model.graph.output
    assert [size.dim_value for size in output.type.tensor_type.shape.dim] == [2, 3, 8]
    assert result.report["integer_kernel_share"] == 1
    assert result.sqnr_db(case.model, samples(case.model, 2, seed=2), fused=True) > 15

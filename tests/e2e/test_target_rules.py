"""Output for runtimes that cannot run here, against their rules as docs/sources.md cites them."""

import struct

import numpy as np
import onnx
import pytest
from builders import Graph, conv_net, run, samples, sqnr_db, transformer
from numpy.testing import assert_allclose
from quantizers import LAYERS, layer_inputs, quantizers


def upsampler():
    g = Graph()
    x = g.op("Relu", g.conv(g.input("input", ["N", 3, 8, 8]), 3, 4))
    g.op("ConvTranspose", x, g.weight(4, 6, 2, 2), g.weight(6), strides=[2, 2], out="y")
    return g.model({"y": ["N", 6, 16, 16]})


def quantized(daemon, model, **recipe):
    data = samples(model)
    result = daemon.quantize(daemon.calibrate(model, data), check=False, **recipe).model
    (expected,), (actual,) = run(model, data).values(), run(result, data, fused=False).values()
    assert sqnr_db(expected, actual) > 20
    result = onnx.load_from_string(result)
    assert {node.domain for node in result.graph.node} == {""}
    return result


def output_channel_axis(node):
    transposed = any(a.name == "transB" and a.i for a in node.attribute)
    return 0 if node.op_type == "Conv" or transposed else 1


@pytest.mark.parametrize("build", [conv_net, transformer, upsampler])
def test_tensorrt(daemon, build):
    model = quantized(daemon, build(), target="tensorrt")
    for quantizer in quantizers(model).values():
        assert quantizer.zero_point.dtype == np.int8  # so no bias is quantized
        assert not quantizer.zero_point.any()
        assert quantizer.zero_point.size == quantizer.scale.size
        assert (quantizer.scale > 0).all()
        assert quantizer.stored is not None or quantizer.axis is None
    inputs = layer_inputs(model)
    for node in (node for node in model.graph.node if node.op_type in LAYERS):
        activation, weight = inputs[node.name][:2]
        if weight and weight.stored is not None:
            assert activation and weight.axis == output_channel_axis(node)
            assert weight.scale.size == weight.stored.shape[weight.axis]
    assert any(all(found[:2]) for found in inputs.values())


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
    calibration = daemon.calibrate(conv_net(), samples(conv_net(), 2))
    error = daemon.failure(daemon.start_quantize(calibration, target="tensorrt", **recipe))
    assert "tensorrt" in error["detail"]


@pytest.mark.parametrize("build", [conv_net, transformer])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_qnn(daemon, build, dtype):
    model = quantized(daemon, build(), target="qnn", activations={"dtype": dtype})
    for quantizer in quantizers(model).values():
        if quantizer.stored is None:
            assert (quantizer.zero_point.dtype, quantizer.axis) == (dtype, None)
    readers = {}
    for node in model.graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)
    inputs = layer_inputs(model)
    layers = [node for node in model.graph.node if all(inputs.get(node.name, [None])[:2])]
    assert layers
    for node in layers:
        activation, weight, *bias = inputs[node.name]
        assert node.op_type != "MatMul" or weight.axis is None
        if bias:
            assert bias[0].stored.dtype == np.int32
            assert_allclose(bias[0].scale, activation.scale * weight.scale, rtol=1e-6)
        # An operator runs on the NPU as a unit of DequantizeLinear, itself and QuantizeLinear.
        (after,) = readers[node.output[0]]
        if after.op_type in ("Relu", "Clip"):
            (after,) = readers[after.output[0]]
        assert after.op_type == "QuantizeLinear", node.name


def export(daemon, calibration, query, **recipe):
    return daemon.post(f"/v1/calibrations/{calibration}/compute_ranges?{query}", recipe).expect(200)


def test_tensorrt_cache(daemon):
    model = conv_net()
    data = samples(model)
    calibration = daemon.calibrate(model, data)
    header = "TRT-100300-MinMaxCalibration"
    text = export(daemon, calibration, f"format=tensorrt&header={header}", method="minmax").text
    first, *lines = text.splitlines()
    entries = dict(line.rsplit(": ", 1) for line in lines)
    assert first == header
    assert entries.keys() == daemon.ranges(calibration, method="minmax")["ranges"].keys()
    assert entries["input"] == struct.pack(">f", np.abs(data["input"]).max() / np.float32(127)).hex()


@pytest.mark.parametrize("mode", ["int8_sym", "int8_mixed"])
def test_aimet_encodings_span_the_same_values(daemon, mode):
    model = conv_net()
    calibration = daemon.calibrate(model, samples(model))
    recipe = {"method": "minmax", "mode": mode, "target": "vnni"}
    encodings = export(daemon, calibration, "format=aimet", **recipe).json
    qparams = daemon.ranges(calibration, **recipe)["qparams"]
    assert encodings["version"] == "1.0.0"
    for key, kind in (("activation_encodings", "PER_TENSOR"), ("param_encodings", "PER_CHANNEL")):
        assert encodings[key]
        for encoding in encodings[key]:
            params = qparams.pop(encoding["name"])
            assert (encoding["enc_type"], encoding["dtype"], encoding["bw"]) == (kind, "INT", 8)
            assert encoding["scale"] == np.ravel(params["scale"]).tolist()
            # AIMET's level q, from 0, stands for (q + offset) * scale.
            lowest = np.iinfo(params["dtype"]).min - np.ravel(params["zero_point"])
            assert encoding["offset"] == lowest.tolist()
            assert not encoding["is_sym"] or set(encoding["offset"]) == {-128}
    assert not qparams

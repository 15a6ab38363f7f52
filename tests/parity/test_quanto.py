"""optimum-quanto's calibration, and its weights."""

import numpy as np
import pytest
import torch
from builders import Graph, run
from numpy.testing import assert_allclose
from optimum import quanto
from streams import WIDTH, fit_stream, one_layer, stream

PLAIN = {"rounding": "nearest", "bias_correction": "none", "smooth_quant": False, "check": False}
TYPES = {
    "int8": quanto.qint8,
    "float8_e4m3fn": quanto.qfloat8_e4m3fn,
    "float8_e4m3fnuz": quanto.qfloat8_e4m3fnuz,
    "float8_e5m2": quanto.qfloat8_e5m2,
}


def torch_layer(**types):
    module = torch.nn.Sequential(torch.nn.Linear(WIDTH, 8, bias=False))
    module[0].weight.data = torch.from_numpy(one_layer()[1])
    quanto.quantize(module, **types)
    return module


@pytest.mark.parametrize("dtype", TYPES)
def test_absmax_with_momentum(daemon, dtype):
    batches = stream("normal")
    module = torch_layer(weights=quanto.qint8, activations=TYPES[dtype])
    with torch.no_grad(), quanto.Calibration():
        for batch in batches:
            module(torch.from_numpy(batch))
    ours = daemon.ranges(fit_stream(daemon, batches), method="absmax", activations={"dtype": dtype})
    assert ours["qparams"]["x"]["scale"] == pytest.approx(module[0].input_scale.item(), rel=1e-5)
    assert ours["qparams"]["x"]["zero_point"] == 0


def test_absmax_along_an_axis(daemon):
    batches = stream("normal", batches=1)
    recipe = {"method": "minmax", "symmetric": True, "activations": {"per_channel": True}}
    ours = daemon.ranges(fit_stream(daemon, batches), **recipe)
    theirs = quanto.absmax_scale(torch.from_numpy(batches[0]), axis=-1)
    assert_allclose(ours["qparams"]["x"]["scale"], theirs.flatten(), rtol=1e-5)


def dequantized_weight(daemon, **weights):
    calibration = daemon.calibrate(one_layer()[0])
    model = daemon.quantize(calibration, activations={"dtype": "float"}, weights=weights, **PLAIN)
    return run(model.model, {"x": np.eye(WIDTH, dtype=np.float32)}, fused=False)["y"].T


@pytest.mark.parametrize("dtype", TYPES)
def test_eight_bit_weights_are_equal(daemon, dtype):
    theirs = torch_layer(weights=TYPES[dtype])[0].qweight.dequantize().detach()
    assert_allclose(dequantized_weight(daemon, dtype=dtype), theirs, rtol=1e-5)


@pytest.mark.parametrize(("dtype", "qtype"), [("int4", quanto.qint4), ("int2", quanto.qint2)])
def test_grouped_weights_have_the_same_scales(daemon, dtype, qtype):
    theirs = torch_layer(weights=qtype)[0].qweight
    weights = {"dtype": dtype, "group_size": theirs._group_size, "symmetric": False}
    calibration = daemon.calibrate(one_layer()[0])
    ours = daemon.ranges(calibration, activations={"dtype": "float"}, weights=weights, **PLAIN)
    assert_allclose(ours["qparams"]["w"]["scale"], theirs._scale.detach().flatten(), rtol=1e-5)


def test_int4_weights_lose_as_much(daemon):
    """Not equal: ONNX needs a whole zero point, where quanto shifts by any amount."""
    weight = one_layer()[1]
    # Its own dequantize() would first compile a C++ extension, which takes minutes.
    tensor = torch.from_numpy(weight)
    scale, shift = quanto.MaxOptimizer()(tensor, quanto.qint4, 0, 128)
    levels = torch.ops.quanto.quantize_affine(tensor, 4, 0, 128, scale, shift)
    theirs = (levels * scale - shift).reshape(weight.shape).numpy()
    ours = dequantized_weight(daemon, dtype="int4", group_size=128, symmetric=False)
    assert np.mean((ours - weight) ** 2) == pytest.approx(np.mean((theirs - weight) ** 2), rel=0.1)


@pytest.mark.parametrize("streamline", [True, False])
def test_streamline_leaves_an_output_float_for_a_float_reader(daemon, streamline):
    batches = stream("normal", batches=2)
    module = torch_layer(weights=quanto.qint8, activations=quanto.qint8).append(torch.nn.Tanh())
    with torch.no_grad():
        with quanto.Calibration(streamline=streamline):
            module(torch.from_numpy(batches[0]))
        theirs = isinstance(module[0](torch.from_numpy(batches[0])), quanto.QTensor)

    g = Graph()
    g.op("Tanh", g.dense(g.input("x", ["N", WIDTH]), WIDTH, 8, out="layer"), out="y")
    calibration = daemon.calibrate(g.model({"y": ["N", 8]}), batches[0])
    ours = "layer" in daemon.ranges(calibration, streamline=streamline)["qparams"]
    assert ours == theirs == (not streamline)

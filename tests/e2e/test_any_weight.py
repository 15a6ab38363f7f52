"""Every large weight shrinks, whatever operator reads it and on every target."""

import numpy as np
import pytest
from builders import Graph, conv_net, samples
from qdq import Case

TARGETS = ["cpu", "openvino", "tensorrt", "qnn"]


def fused_embedding():
    g = Graph(opset=17)
    ids = g.input("ids", ["N", 8], np.int32)
    tables = g.weight(400, 64), g.weight(128, 64), g.weight(64, 64)
    operands = ids, ids, *tables, np.ones(64), np.zeros(64)
    g.op(
        "EmbedLayerNormalization",
        *operands,
        out=["y", "lengths"],
        epsilon=1e-5,
        domain="com.microsoft",
    )
    return g.model({"y": ["N", 8, 64]}, domains=["com.microsoft"])


def stacked_experts():
    g = Graph()
    chosen = g.op("Gather", g.weight(50, 32, 32), g.input("expert", ["N"], np.int64))
    return g.model({g.op("MatMul", g.input("x", ["N", 2, 32]), chosen): ["N", 2, 32]})


def modulated_convolution():
    g = Graph()
    kernel = g.op(
        "Mul", g.weight(64, 32, 3, 3), g.conv(g.input("style", [1, 4, 1, 1]), 4, 32, kernel=1)
    )
    return g.model({g.op("Conv", g.input("x", [1, 32, 4, 4]), kernel): [1, 64, 2, 2]})


def table():
    g = Graph()
    rows = g.op("Gather", g.weight(500, 64), g.input("ids", ["N", 8], np.int64))
    return g.model({g.linear(rows, 64, 8): ["N", 8, 8]})


def recurrent():
    g = Graph()
    weights = g.weight(1, 256, 64, scale=0.1), g.weight(1, 256, 64, scale=0.1)
    x = g.op("Transpose", g.input("x", ["N", 4, 64]), perm=[1, 0, 2])
    return g.model({g.op("LSTM", x, *weights, hidden_size=64): [4, 1, "N", 64]})


BUILDS = [fused_embedding, stacked_experts, modulated_convolution, table, recurrent]


@pytest.mark.parametrize("build", BUILDS)
def test_a_weight_shrinks_on_every_target(daemon, build):
    case = Case(daemon, build(), samples(build(), 8))
    for target in TARGETS:
        result = case.quantize(target=target, activations="float", check=False)
        assert len(result.bytes) < 0.33 * case.model.ByteSize(), target
        assert result.sqnr_db(case.model, samples(case.model, 1, seed=2)) > 30, target
        assert target != "tensorrt" or "Cast" not in result.types


STEPS = np.arange(128.0)
NO_WEIGHTS = {
    "mask": np.triu(np.full((128, 128), -1e4), 1)
    + np.random.default_rng(0).normal(size=(128, 128)),
    "angles": np.cos(STEPS[:, None] * 1e4 ** (-STEPS / 128)),
    "grid": STEPS[:, None] - STEPS,
    "variances": np.random.default_rng(0).lognormal(size=(128, 128)),
}


@pytest.mark.parametrize("name", NO_WEIGHTS)
def test_a_constant_that_is_no_weight_is_not_rounded_unseen(daemon, name):
    g = Graph()
    x = g.linear(g.input("x", ["N", 128, 16]), 16, 128)
    model = g.model({g.op("Sub", x, g.const(NO_WEIGHTS[name], name)): ["N", 128, 128]})
    result = Case(daemon, model, samples(model, 2)).quantize(activations="float", check=False)
    assert (result.array(name) == np.float32(NO_WEIGHTS[name])).all()


def test_each_reader_has_its_own_dequantizer(daemon):
    """OpenCV cannot run a residual block otherwise."""
    result = Case(daemon, conv_net(), samples(conv_net())).plain()
    read = [name for node in result.nodes.values() for name in node.input]
    made = [name for name, node in result.producers.items() if node.op_type == "DequantizeLinear"]
    assert {read.count(name) for name in made} == {1}

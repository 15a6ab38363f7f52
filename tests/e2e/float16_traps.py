"""Models on which a plain conversion to float16 goes wrong.

Each function gives a model, the samples to fit, and other samples to judge the result on.
"""

import numpy as np
import onnx
from builders import Graph, conv_net, samples, transformer

WIDTH = 64
ROWS = ["N", 4, WIDTH]


def with_samples(model):
    return model, samples(model), samples(model, 4, seed=2)


def product(g, x, size=1.0, name=None):
    return g.op("MatMul", x, g.weight(WIDTH, WIDTH, scale=size * WIDTH**-0.5), name=name)


def loud_stream():
    """As in T5, the residual stream passes 65,504, and a norm brings it back."""
    g = Graph(opset=17)
    x = product(g, g.input("x", ROWS), 500)
    for block in range(2):
        power = g.op("ReduceMean", g.op("Pow", x, 2.0), axes=[-1])
        unit = g.op("Div", x, g.op("Sqrt", g.op("Add", power, 1e-6)))
        hidden = g.op("Relu", product(g, g.op("Mul", unit, g.rng.uniform(0.5, 1.5, WIDTH))))
        x = g.op("Add", x, product(g, hidden, 6e4, f"loud{block}"), name=f"stream{block}")
    return with_samples(g.model({product(g, g.layer_norm(x, WIDTH)): ROWS}))


def faint_signal():
    """Two layers work on values under float16's least."""
    g = Graph(opset=17)
    faint = product(
        g, g.op("Relu", product(g, g.op("Mul", g.input("x", ROWS), 1e-7), name="faint"))
    )
    return with_samples(g.model({product(g, g.op("Mul", faint, 1e7)): ROWS}))


def cancelling_sum():
    """Inputs and results are small, but the first half of each sum is not."""
    g = Graph(opset=17)
    half = np.abs(g.rng.standard_normal((WIDTH // 2, WIDTH))) * 40
    weight = np.concatenate([half, -half]) + g.rng.standard_normal((WIDTH, WIDTH)) * 8
    lifted = g.op("Add", g.op("Mul", g.input("x", ROWS), 2.0), 70.0)
    return with_samples(g.model({g.op("MatMul", lifted, weight, name="cancelling"): ROWS}))


def raw_columns():
    """The first layer's weights undo columns of very different sizes, and some are tiny."""
    g = Graph(opset=17)
    sizes = np.geomspace(1e-2, 1e6, WIDTH)
    weight = g.rng.standard_normal((WIDTH, WIDTH)) / sizes[:, None] / 8
    x = g.op("Relu", g.op("MatMul", g.input("x", ROWS), weight))
    model, fitted, judged = with_samples(g.model({product(g, x): ROWS}))
    return model, {"x": np.float32(fitted["x"] * sizes)}, {"x": np.float32(judged["x"] * sizes)}


def wide_pool():
    """A mean of values near 100, whose sum is far over the limit."""
    g = Graph(opset=17)
    bright = g.op("Add", g.conv(g.input("x", ["N", 8, "H", "W"]), 8, 16), 100.0)
    model = g.model(
        {g.dense(g.op("Flatten", g.op("GlobalAveragePool", bright)), 16, 32): ["N", 32]}
    )
    return model, samples(model, free=4), samples(model, 1, seed=2, free=32)


def unseen_padding():
    """No fitted sample is padded, and one judged sample is nothing but padding."""
    model, fitted, judged = with_samples(transformer(opset=14))
    fitted["attention_mask"][:] = 1
    judged["attention_mask"][0] = 0
    return model, fitted, judged


def late_positions():
    """A phase is computed from positions, which the samples keep small."""
    g = Graph(opset=17)
    positions = g.op("Cast", g.input("positions", ["N", 4, 1], np.int64), to=onnx.TensorProto.FLOAT)
    phases = g.op("Mul", positions, np.geomspace(1, 0.01, WIDTH))
    x = product(g, g.input("x", ROWS))
    turned = g.op("Add", g.op("Mul", x, g.op("Cos", phases)), g.op("Mul", x, g.op("Sin", phases)))
    model, fitted, judged = with_samples(g.model({product(g, turned): ROWS}))
    judged["positions"] += 30001
    return model, fitted, judged


def table_of_phases():
    """The same phases, looked up."""
    g = Graph(opset=17)
    table = np.outer(np.arange(50) * 100, np.geomspace(1, 0.01, WIDTH))
    phases = g.op("Gather", table, g.input("positions", ["N", 4], np.int64))
    x = g.op("Mul", product(g, g.input("x", ROWS)), g.op("Cos", phases))
    return with_samples(g.model({product(g, x): ROWS}))


def branches():
    """Both branches read one weight, and the fitted samples take only the first."""
    g = Graph(opset=17)
    x, shared = product(g, g.input("x", ROWS)), g.weight(WIDTH, WIDTH, scale=WIDTH**-0.5)
    bodies = {}
    for name, gain in ("then_branch", 1.0), ("else_branch", 1e6):
        inner = g.nested()
        y = inner.op("MatMul", inner.op("Mul", x, gain), shared, name=name)
        bodies[name] = inner.graph({y: ROWS})
    quiet = g.op("Less", g.op("ReduceMax", "x", keepdims=0), 8.0)
    model, fitted, judged = with_samples(g.model({g.op("If", quiet, **bodies): ROWS}))
    judged["x"][:, 0, 0] = 9
    return model, fitted, judged


def convolutions():
    return with_samples(conv_net(width=16, size=8))


TRAPS = [
    loud_stream,
    faint_signal,
    cancelling_sum,
    raw_columns,
    wide_pool,
    unseen_padding,
    late_positions,
    table_of_phases,
    branches,
    convolutions,
]

"""Work for a test to interrupt."""

import builders
import numpy as np
import onnx


def write_slow_work(folder):
    """Writes slow.onnx and slow.npy: thousands of large matrix products, which take minutes."""
    g = builders.Graph()
    x = g.op("Expand", g.input("input", ["N", 1, 1]), [1, 1024, 1024])
    for _ in range(4):
        x = g.op("Tanh", g.op("MatMul", x, x))
    onnx.save(g.model({x: ["N", 1024, 1024]}), folder / "slow.onnx")
    np.save(folder / "slow.npy", np.random.default_rng(0).random((50000, 1, 1), np.float32))

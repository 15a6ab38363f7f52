"""Batches of activations to show to an observer of theirs and to a calibration of ours."""

import numpy as np
from builders import Graph

WIDTH = 256
SHAPES = {
    "normal": lambda rng, size: rng.standard_normal(size) + 0.3,
    "relu": lambda rng, size: np.maximum(rng.standard_normal(size), 0),
    "heavy tails": lambda rng, size: rng.laplace(size=size),
    "negative": lambda rng, size: -1 - rng.exponential(size=size),
}


def stream(shape, batches=12, rows=32):
    """[batches, rows, WIDTH], with a gain that differs from batch to batch."""
    rng = np.random.default_rng(0)
    gains = rng.uniform(1, 2, (batches, 1, 1))
    return (SHAPES[shape](rng, (batches, rows, WIDTH)) * gains).astype(np.float32)


def one_layer(batch="N"):
    """`x` through one Gemm, and that Gemm's weight, which is called `w`."""
    g = Graph()
    weight = g.rng.standard_normal((8, WIDTH)).astype(np.float32)
    g.op("Gemm", g.input("x", [batch, WIDTH]), g.const(weight, "w"), transB=1, out="y")
    return g.model({"y": [batch, 8]}), weight


def fit_stream(daemon, batches):
    return daemon.calibrate(one_layer()[0], batches.reshape(-1, WIDTH), batch_size=batches.shape[1])


def squared_error(values, scale, zero_point, least=0, most=255):
    levels = np.clip(np.rint(values / scale) + zero_point, least, most)
    return np.mean(((levels - zero_point) * scale - values) ** 2)

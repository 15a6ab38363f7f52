"""Rotation and scales for each row as options of any dense layer, and what they promise."""

import numpy as np
import pytest
from builders import Graph, run, sqnr_db
from qdq import Case

WIDTH, TOKENS = 256, 16
LAYERS = ("up", "down")


def tokens(count, seed, loudness=1.0):
    """A few channels are far larger than the rest, and the rows differ in length."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, TOKENS, WIDTH)) * rng.uniform(0.5, 2, (count, TOKENS, 1))
    x[..., ::64] *= 40
    return {"x": (loudness * x).astype(np.float32)}


@pytest.fixture(scope="module")
def case(daemon):
    g = Graph()
    up = g.rng.standard_normal((WIDTH, 2 * WIDTH)) / 16
    up[::64] /= 40
    x = g.op("Relu", g.op("MatMul", g.input("x", ["N", TOKENS, WIDTH]), up, name="up"))
    y = g.linear(x, 2 * WIDTH, WIDTH, name="down", out="y")
    return Case(daemon, g.model({y: ["N", TOKENS, WIDTH]}), tokens(64, seed=1), batch_size=4)


def fresh_db(case, result, loudness=1.0):
    return result.sqnr_db(case.model, tokens(16, 2, loudness), fused=True)


def each(**entry):
    return {"layers": dict.fromkeys(LAYERS, entry)}


def test_the_default_keeps_outliers_in_integers_whatever_the_batch(case):
    result = case.quantize()
    assert result.report["integer_kernel_share"] == 1
    assert (
        fresh_db(case, result)
        > fresh_db(case, case.quantize(form="dynamic", rotate=False, smooth_quant=False)) + 6
    )
    quiet, loud = tokens(1, 3)["x"], tokens(1, 4, 20)["x"]
    alone = run(result.bytes, {"x": quiet}, True)["y"]
    together = run(result.bytes, {"x": np.concatenate([quiet, loud])}, True)["y"]
    assert sqnr_db(alone, together[:1]) > 80


@pytest.mark.parametrize("form", ["static", "rowwise"])
@pytest.mark.parametrize("side", [1, 16, 64])
def test_a_named_rotation_gains_and_its_recipe_gives_the_same_bytes(case, form, side):
    plain, rotated = (case.plain(**each(form=form, rotate=it)) for it in (False, side))
    assert fresh_db(case, rotated) > fresh_db(case, plain) + 6
    assert all(rotated.layers[name]["integer_kernel"] for name in LAYERS)
    assert case.quantize(**rotated.report["recipe"]).bytes == rotated.bytes


def test_a_scale_for_each_row_holds_on_data_unlike_the_samples(case):
    result = case.plain(**each(form="rowwise", rotate=True))
    assert not {node.domain for node in result.model.graph.node} - {""}
    assert fresh_db(case, result, 30) > fresh_db(case, result) - 3
    zeros = {"x": np.zeros((1, TOKENS, WIDTH), np.float32)}
    assert np.allclose(run(result.bytes, zeros, True)["y"], run(case.model, zeros)["y"], atol=1e-3)


def test_rotate_false_forbids_it(case):
    layers = case.quantize(rotate=False).layers
    assert not any(layers[name]["weight"].get("rotated") for name in LAYERS)


def test_a_tight_size_keeps_the_integer_kernels(case):
    result = case.quantize(size={"max_ratio": 0.16})
    assert len(result.bytes) <= 0.16 * result.report["float_size_bytes"]
    assert result.report["integer_kernel_share"] == 1
    assert fresh_db(case, result) > 14

"""Budgets of size and speed, and the frontier, and the search beside an exhaustive one."""

import itertools
import re

import numpy as np
import pytest
from builders import Graph, samples
from qdq import Case

WIDTH = 96
LAYERS = ("faint", "plain", "loud", "last")
UNREFINED = {
    "rounding": "nearest",
    "bias_correction": "none",
    "smooth_quant": False,
    "equalize": False,
}
WEIGHTS_ONLY = UNREFINED | {"activations": "float"}


@pytest.fixture(scope="module")
def uneven(daemon):
    """Three branches that count for very different shares of the output, and a last layer."""
    g = Graph()
    x = total = g.input("x", ["N", WIDTH])
    for name, gain in zip(LAYERS, (0.05, 0.7, 4.0), strict=False):
        branch = g.op("Tanh", g.dense(x, WIDTH, WIDTH, name=name))
        total = g.op("Add", total, g.op("Mul", branch, gain))
    model = g.model({g.dense(total, WIDTH, WIDTH // 2, name="last", out="y"): ["N", WIDTH // 2]})
    return Case(daemon, model, samples(model, 256), batch_size=8)


def figures(case, result):
    return len(result.bytes), result.sqnr_db(case.model, samples(case.model, 256, seed=5), True)


@pytest.fixture(scope="module")
def every_mix(uneven):
    """The size and SQNR with each layer stored in four or eight bits."""
    found = []
    for types in itertools.product(("int4", "int8"), repeat=len(LAYERS)):
        layers = {name: {"weights": dtype} for name, dtype in zip(LAYERS, types, strict=True)}
        result = uneven.quantize(**WEIGHTS_ONLY, form="stored", layers=layers, check=False)
        found.append(figures(uneven, result))
    return found


@pytest.mark.parametrize("share", [0.15, 0.4, 0.65, 0.85])
def test_the_search_is_as_good_as_an_exhaustive_one(uneven, every_mix, share):
    sizes = [size for size, _ in every_mix]
    cap = int(min(sizes) + share * (max(sizes) - min(sizes)))
    size, sqnr_db = figures(uneven, uneven.quantize(**WEIGHTS_ONLY, size={"max_bytes": cap}))
    assert size <= cap
    assert sqnr_db > max(own_db for own_size, own_db in every_mix if own_size <= cap) - 0.7


def test_a_ratio_spends_its_bits_where_they_count(uneven):
    result = uneven.quantize(size={"max_ratio": 0.235})
    assert len(result.bytes) <= 0.235 * result.report["float_size_bytes"]
    bits = {name: int(result.layers[name]["weight"]["dtype"][3:]) for name in LAYERS}
    assert bits["faint"] == 4
    assert min(bits["loud"], bits["last"]) >= 6
    assert figures(uneven, result)[1] > figures(uneven, uneven.quantize(weights="int4"))[1] + 5
    assert uneven.quantize(**result.report["recipe"]).bytes == result.bytes


def test_a_tight_size_judges_bias_correction_on_the_plan_that_fits(uneven):
    tight = {"size": {"max_ratio": 0.2}}
    chosen, *forced = (
        uneven.quantize(**tight, bias_correction=way).report for way in ("auto", "none", "fast")
    )
    last = {decision["field"]: decision for decision in chosen["decisions"]}
    assert last["bias_correction"]["choice"] == chosen["recipe"]["bias_correction"]
    assert "size budget" in last["smooth_quant"]["reason"]
    assert chosen["check"]["sqnr_db"] > max(own["check"]["sqnr_db"] for own in forced) - 0.05


def test_a_size_that_cannot_be_met_names_the_nearest_that_can(uneven):
    error = uneven.refusal(size={"max_ratio": 0.05})
    assert error["code"] == "size_not_met"
    nearest = float(re.search(r"max_ratio of (0\.\d+)", error["detail"])[1])
    result = uneven.quantize(size={"max_ratio": nearest})
    assert (
        len(result.bytes) <= nearest * result.report["float_size_bytes"] < 0.2 * 4 * 3.5 * WIDTH**2
    )


def test_two_budgets_are_both_met_or_the_needed_size_is_named(daemon, uneven):
    accuracy = {"dataset": daemon.upload_dataset(uneven.data), "metric": "sqnr", "max_drop": 1e-4}
    error = uneven.refusal(accuracy=accuracy, size={"max_ratio": 0.2})
    assert error["code"] == "accuracy_not_met"
    needed = int(re.search(r"has (\d+) bytes", error["detail"])[1])
    result = uneven.quantize(accuracy=accuracy, size={"max_bytes": needed + 2000})
    assert len(result.bytes) <= needed + 2000
    assert result.report["accuracy"]["drop"] <= 1e-4


def test_time_to_spare_buys_accuracy_within_the_size(uneven):
    _, default_db = figures(uneven, uneven.quantize())
    ample = {"min_speedup": 0.01}
    result = uneven.quantize(speed=ample)
    assert figures(uneven, result)[1] > default_db - 0.1
    assert uneven.quantize(**result.report["recipe"]).bytes == result.bytes
    small = uneven.quantize(speed=ample, size={"max_ratio": 0.235})
    assert len(small.bytes) <= 0.235 * small.report["float_size_bytes"]


def test_a_speed_that_cannot_be_met_names_the_best(uneven):
    problem = uneven.refusal(speed={"min_speedup": 90})
    assert problem["code"] == "speed_not_met" and "ran at" in problem["detail"]


def test_the_shares_of_the_remaining_time_are_in_order(uneven):
    shares = [part["share"] for part in uneven.quantize().report["time_shares"]]
    assert shares == sorted(shares, reverse=True) and 0.8 < sum(shares) < 1.01


def test_each_point_of_the_frontier_is_built_by_its_recipe(uneven):
    plain, result = uneven.quantize(), uneven.quantize(frontier=True)
    assert "frontier" not in plain.report and plain.bytes == result.bytes
    points = result.report["frontier"]
    assert len(points) >= 4
    for key in ("size_bytes", "sqnr_db"):
        assert np.all(np.diff([point[key] for point in points]) > 0)
    assert [p["size_bytes"] for p in points if not p["estimated"]] == [len(result.bytes)]
    for point in points:
        built = uneven.quantize(**point["recipe"]).report
        # The estimate leaves out the 3 kB that all weights of five and six bits share.
        assert built["size_bytes"] == pytest.approx(point["size_bytes"], abs=3500)
        assert built["check"]["sqnr_db"] == pytest.approx(point["sqnr_db"], abs=3)


def test_open_forms_end_a_collapse_without_leaving_a_layer_in_float(daemon):
    g = Graph()
    x = g.input("input", ["N", 256])
    offset = g.op("Mul", g.op("ReduceMean", x, axes=[1]), 2000.0)
    weight = g.rng.standard_normal((256, 256)) / 16
    x = g.op("Add", g.op("Tanh", g.dense(x, 256, 256)), offset)
    x = g.op("MatMul", x, weight - weight.mean(0), name="guilty")
    model = g.model({g.dense(g.op("Tanh", x), 256, 256, out="y"): ["N", 256]})
    result = Case(daemon, model, samples(model, 256), batch_size=16).quantize()
    assert "collapsed" not in str(result.warnings) and result.layers["guilty"]["form"] == "stored"
    assert result.report["integer_kernel_share"] == pytest.approx(2 / 3)
    assert result.sqnr_db(model, samples(model, seed=5), fused=True) > 25

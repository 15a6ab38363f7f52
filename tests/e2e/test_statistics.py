"""Fits: exact merging, warnings, drift, histograms, observe, export and merge."""

import io
from pathlib import Path

import builders
import numpy as np
import pytest
from PIL import Image

ORDER_FREE = ["minmax", "mean_minmax", "percentile", "entropy", "mse", "sqnr", "histogram"]
METHODS = [*ORDER_FREE, "ema", "absmax"]
MODEL = builders.conv_net(seed=5)
IMAGES = builders.samples(MODEL, 108)["input"]


def all_ranges(daemon, calibration, methods=METHODS):
    return {method: daemon.ranges(calibration, method=method)["ranges"] for method in methods}


def fit_parts(daemon, *parts, model=MODEL):
    calibration = daemon.calibrate(model)
    for part in parts:
        daemon.fit(calibration, part)
    return calibration


def warnings(result):
    return {warning["code"]: warning["detail"] for warning in result["warnings"]}


def export(daemon, calibration):
    return daemon.get(f"/v1/calibrations/{calibration}/statistics").expect(200).body


def merge(daemon, calibration, file):
    return daemon.post(f"/v1/calibrations/{calibration}/statistics", data=file)


def observe(daemon, calibration, arrays):
    return daemon.post(f"/v1/calibrations/{calibration}/observe", data=arrays)


def histogram(daemon, calibration, tensor):
    return daemon.get(f"/v1/calibrations/{calibration}/histogram?tensor={tensor}")


def fits(daemon, calibration):
    return daemon.get(f"/v1/calibrations/{calibration}/fits").expect(200).json["items"]


def test_splitting_and_order_change_no_range(start_daemon):
    daemon = start_daemon()
    parts = np.split(IMAGES[:30], [7, 19])
    whole = all_ranges(daemon, fit_parts(daemon, IMAGES[:30]))
    split = fit_parts(daemon, parts[0])
    for part in parts[1:]:
        daemon.restart(kill=True).fit(split, part)
    assert all_ranges(daemon, split) == whole
    reordered = all_ranges(daemon, fit_parts(daemon, *parts[::-1]))
    assert {method for method in METHODS if reordered[method] != whole[method]} == {"ema", "absmax"}


def test_a_fit_describes_its_inputs_and_identifies_its_samples(daemon):
    calibration = daemon.calibrate(MODEL)
    result = daemon.fit(calibration, IMAGES[:10], batch_size=4)["result"]
    assert (result["samples"], result["batches"], result["drift"]) == (10, 3, 0)
    described = result["inputs"]["input"]
    assert (described["dtype"], described["shape"]) == ("float32", [None, 3, 16, 16])
    assert np.float32(described["min"]) == IMAGES[:10].min()
    assert np.float32(described["max"]) == IMAGES[:10].max()
    daemon.fit(calibration, IMAGES[:10][::-1])
    daemon.fit(calibration, IMAGES[1:11])
    digests = [fit["digest"] for fit in fits(daemon, calibration)]
    assert len(digests) == 3 and len(set(digests)) == 2


def test_repeats_that_fill_a_fixed_batch_are_not_counted(daemon):
    calibration = daemon.calibrate(builders.conv_net(batch=4), IMAGES[:6])
    assert histogram(daemon, calibration, "input").json["count"] == IMAGES[:6].size


def test_non_finite_values_are_left_out_and_warned_of(daemon):
    data = IMAGES[:5].copy()
    data[1, 0, 0, :2] = np.nan, np.inf
    calibration = daemon.calibrate(MODEL)
    found = warnings(daemon.fit(calibration, data)["result"])
    assert "'input'" in found["non_finite_values"] and "1 of 5" in found["nan_samples"]
    finite = data[np.isfinite(data)]
    ranges = daemon.ranges(calibration, method="minmax", symmetric=False)["ranges"]
    assert np.float32(ranges["input"]).tolist() == [finite.min(), finite.max()]


def test_nan_in_every_output_fails_the_fit(daemon):
    g = builders.Graph()
    root = g.op("Sqrt", g.input("x", ["N", 4]))
    calibration = daemon.calibrate(g.model({g.dense(root, 4, 2, out="y"): ["N", 2]}))
    error = daemon.failure(daemon.start_fit(calibration, -np.ones((3, 4), np.float32)))
    assert error["code"] == "all_samples_nan" and "'y'" in error["detail"]
    assert fits(daemon, calibration) == []


def test_a_branch_is_reported_until_a_sample_takes_it(daemon):
    g = builders.Graph()
    x = g.input("x", [1, 4])
    branches = {}
    for side in ("then", "else"):
        inner = g.nested()
        hidden = inner.op("Relu", inner.dense(x, 4, 4), out=f"{side}_hidden")
        branches[f"{side}_branch"] = inner.graph({inner.dense(hidden, 4, 2): [1, 2]})
    positive = g.op("Greater", g.op("ReduceSum", x, keepdims=0), 0.0)
    calibration = daemon.calibrate(g.model({g.op("If", positive, out="y", **branches): [1, 2]}))
    ones = np.ones((2, 4), np.float32)
    assert "else_hidden" in warnings(daemon.fit(calibration, ones)["result"])["unreached_tensors"]
    assert "unreached_tensors" not in warnings(daemon.fit(calibration, -ones)["result"])


def test_one_unnormalised_image_among_54_stands_out(daemon):
    calibration = fit_parts(daemon, IMAGES[:54])
    before = all_ranges(daemon, calibration, ["minmax"])
    spoiled = IMAGES[54:].copy()
    spoiled[20] = np.clip(spoiled[20] * 58 + 115, 0, 255)
    error = daemon.failure(daemon.start_fit(calibration, spoiled, max_drift=1))
    assert error["code"] == "drift_exceeded" and "'input'" in error["detail"]
    assert all_ranges(daemon, calibration, ["minmax"]) == before

    ordinary = daemon.fit(calibration, IMAGES[54:], max_drift=1)["result"]
    assert ordinary["drift"] < 0.3 and warnings(ordinary) == {}
    unguarded = daemon.fit(calibration, spoiled)["result"]
    assert unguarded["drift"] > 10 and {"drift", "outlier_samples"} <= set(warnings(unguarded))


def test_data_scaled_down_twice_drifts_too(daemon):
    calibration = fit_parts(daemon, IMAGES[:20])
    assert daemon.fit(calibration, IMAGES[20:40] / 255)["result"]["drift"] > 10


def test_the_histogram_counts_every_value(daemon):
    data = np.maximum(IMAGES[:40], -1) * (IMAGES[40:80] > 0)
    calibration = daemon.calibrate(MODEL, data)
    found = histogram(daemon, calibration, "input").expect(200).json
    assert sum(found["counts"]) == found["count"] == data.size
    assert found["zeros"] == np.sum(data == 0)
    expected, _ = np.histogram(data, np.float32(found["bins"]))
    assert np.abs(np.cumsum(expected) - np.cumsum(found["counts"])).max() < 0.001 * data.size
    assert "input" in daemon.get(f"/v1/calibrations/{calibration}/histogram").json["tensors"]
    assert "'input'" in histogram(daemon, calibration, "inptu").problem(404)


def test_observe_needs_no_model_and_keeps_names(daemon):
    calibration = daemon.create_calibration()
    name = "layer1.0/relu:0"
    for top in (1, 11):
        arrays = {name: np.float32([[0, top], [-top, 0]]), "weight": np.arange(5)}
        observe(daemon, calibration, arrays).expect(200)
    found = daemon.ranges(calibration, method="ema", symmetric=False)
    assert found["samples"] == 4
    assert found["ranges"] == {name: pytest.approx([-2, 2]), "weight": [0, 4]}
    (fit,) = fits(daemon, calibration)
    assert (fit["batches"], len(fit["shards"])) == (2, 1)
    assert "empty" in observe(daemon, calibration, {"x": np.zeros((0, 3))}).problem()
    Image.new("RGB", (4, 4)).save(picture := io.BytesIO(), "PNG")
    assert "not activations" in observe(daemon, calibration, picture.getvalue()).problem()


def test_observe_adds_to_a_models_tensors(daemon):
    calibration = fit_parts(daemon, IMAGES[:4])
    answer = observe(daemon, calibration, {"input": IMAGES[4:6] * 3, "other": np.ones(2)})
    assert "'other'" in warnings(answer.expect(200).json)["unwatched_tensors"]
    found = daemon.ranges(calibration, method="minmax", symmetric=False)["ranges"]["input"]
    assert np.float32(found[1]) == (IMAGES[4:6] * 3).max()


def test_merged_shards_give_one_machines_ranges(daemon, start_daemon):
    elsewhere = start_daemon("--workers", "1")
    shards = [export(elsewhere, fit_parts(elsewhere, part)) for part in np.split(IMAGES[:24], 3)]
    calibration = daemon.calibrate(MODEL)
    for shard in shards:
        merge(daemon, calibration, shard).expect(200)
    whole = all_ranges(daemon, fit_parts(daemon, IMAGES[:24]))
    assert all_ranges(daemon, calibration) == whole

    merge(daemon, calibration, shards[1]).problem(409, "shard_already_counted")
    second_hand = daemon.calibrate(MODEL)
    merge(daemon, second_hand, export(daemon, calibration)).expect(200)
    merge(daemon, second_hand, shards[2]).problem(409, "shard_already_counted")
    assert all_ranges(daemon, second_hand, ["mse"])["mse"] == whole["mse"]


def test_foreign_and_damaged_statistics_are_refused(daemon):
    file = export(daemon, fit_parts(daemon, IMAGES[:2]))
    for other in (daemon.calibrate(builders.conv_net(seed=6)), daemon.create_calibration()):
        merge(daemon, other, file).problem(409, "statistics_mismatch")
    calibration = daemon.calibrate(MODEL)
    assert "damaged" in merge(daemon, calibration, file[:-100]).problem(code="invalid_statistics")
    merge(daemon, calibration, IMAGES[:1]).problem(code="invalid_statistics")
    daemon.get(f"/v1/calibrations/{calibration}/statistics").problem(409)
    assert fits(daemon, calibration) == []


def test_a_version_1_file_still_reads(daemon):
    """It was exported after observing x = [[-1, 0.5], [0, 3]] and then twice that."""
    calibration = daemon.create_calibration()
    merge(daemon, calibration, Path(__file__).parent / "data" / "statistics-v1.bin").expect(200)
    expected = {"minmax": [-2, 6], "mean_minmax": [-0.75, 2.625], "ema": [-1.1, 3.3]}
    for method, ends in expected.items():
        found = daemon.ranges(calibration, method=method, symmetric=False)["ranges"]
        assert found == {"x": pytest.approx(ends)}

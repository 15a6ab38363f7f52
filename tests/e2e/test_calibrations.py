"""A calibration's life: fits added and taken out, replayed, pinned and limited."""

import numpy as np
import pytest
from builders import dense_net, samples, transformer
from control import MODEL, calibration, data, fits

METHODS = ["minmax", "ema", "percentile", "entropy", "mse"]


def all_ranges(daemon, made):
    return {method: daemon.ranges(made, method=method)["ranges"] for method in METHODS}


def codes(result):
    return [warning["code"] for warning in result["warnings"]]


def test_without_fits_there_are_no_ranges(daemon):
    made = daemon.calibrate(MODEL)
    url = f"/v1/calibrations/{made}"
    refused = [daemon.post(f"{url}/{route}") for route in ("compute_ranges", "quantize")]
    for response in [*refused, daemon.get(f"{url}/statistics"), daemon.get(f"{url}/histogram")]:
        assert "partial_fit" in response.problem(409, "no_statistics")


def test_new_methods_need_neither_the_data_nor_a_run(daemon):
    made = daemon.calibrate(MODEL)
    dataset = daemon.fit(made, data(101))["result"]["dataset"]
    expected = all_ranges(daemon, daemon.calibrate(MODEL, dataset))
    refused = daemon.delete(f"/v1/datasets/{dataset}")
    assert "force=true" in refused.problem(409, "in_use")
    assert {"id": made, "type": "calibration"} in refused.json["holders"]
    daemon.delete(f"/v1/datasets/{dataset}?force=true").expect(204)
    assert all_ranges(daemon, made) == expected

    assert "rounding" in daemon.start_quantize(made, rounding="compensated").problem(
        409, "samples_required"
    )
    replay = {"model": daemon.upload_model(MODEL), "replay_from": made}
    daemon.post("/v1/calibrations", replay).problem(409, "samples_required")
    daemon.quantize(made)
    daemon.quantize(made, rounding="compensated", dataset=daemon.upload_dataset(data(102)))


TOKENS = samples(transformer(), 4)


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (TOKENS | {"input_ids": TOKENS["input_ids"][..., None, None]}, ["input_ids", "shape"]),
        (TOKENS | {"input_ids": TOKENS["input_ids"] + 0.5}, ["input_ids", "int64"]),
        ({"input_ids": TOKENS["input_ids"]}, ["attention_mask"]),
        ({name: array[:0] for name, array in TOKENS.items()}, ["no samples"]),
        (TOKENS | {"input_ids": TOKENS["input_ids"] + 5000}, ["Gather"]),
    ],
    ids=["shape", "type", "missing", "empty", "index"],
)
def test_bad_data_is_named_and_changes_nothing(daemon, bad, words):
    made = daemon.calibrate(transformer(), TOKENS)
    before = daemon.ranges(made)
    upload = daemon.post("/v1/datasets", data=bad)
    error = daemon.failure(upload if upload.status >= 400 else daemon.start_fit(made, bad))
    assert error["status"] == 422 and all(word in error["detail"] for word in words), error
    assert daemon.ranges(made) == before


def test_a_truncated_model_is_named(daemon):
    whole = MODEL.SerializeToString()
    assert "truncated" in daemon.post("/v1/models", data=whole[: len(whole) // 2]).problem(422)


def test_deleting_a_fit_restores_the_ranges_exactly(daemon):
    made, clean = daemon.calibrate(MODEL, data(1)), daemon.calibrate(MODEL, data(1))
    spoiled = daemon.fit(made, data(2)["input"] * 255)["result"]
    for each in (made, clean):
        daemon.fit(each, data(3), batch_size=4)
    assert [(fit["samples"], fit["batches"]) for fit in fits(daemon, made)] == [
        (8, 8),
        (8, 8),
        (8, 2),
    ]
    assert all_ranges(daemon, made) != all_ranges(daemon, clean)

    path = f"/v1/calibrations/{made}/fits/{spoiled['fit']}"
    assert daemon.get(path).json["inputs"]["input"]["max"] > 255
    daemon.delete(path.replace(made, clean)).problem(404)
    daemon.delete(path).expect(204)
    daemon.delete(path).problem(404)
    assert all_ranges(daemon, made) == all_ranges(daemon, clean)
    for fit in fits(daemon, made):
        daemon.delete(f"/v1/calibrations/{made}/fits/{fit['id']}").expect(204)
    emptied = calibration(daemon, made)
    assert [emptied[key] for key in ("samples", "batches", "fits", "revision")] == [0, 0, 0, 6]


def test_replay_from_calibrates_a_retrained_model_on_the_same_fits(daemon):
    retrained = dense_net(seed=7)
    source, direct = daemon.calibrate(MODEL), daemon.calibrate(retrained)
    for each in (source, direct):
        daemon.fit(each, data(1, 20), num_samples=5, seed=3)
        daemon.fit(each, {"x": data(2)["input"]}, batch_size=2)
    daemon.post(f"/v1/calibrations/{source}/observe", data=data(3)).expect(200)
    body = {"model": daemon.upload_model(retrained), "replay_from": source}
    replayed = daemon.post("/v1/calibrations?wait=600", body).expect(201).json
    assert (replayed["samples"], replayed["pending_jobs"], len(replayed["jobs"])) == (13, 0, 2)
    assert codes(replayed) == ["fit_not_replayed"]
    assert all_ranges(daemon, replayed["id"]) == all_ranges(daemon, direct)


def test_a_revision_pins_the_statistics(daemon):
    made = daemon.calibrate(MODEL, data(1))
    assert daemon.ranges(made, revision=1)["revision"] == 1
    daemon.patch(f"/v1/calibrations/{made}", {"name": "nightly"}).expect(200)
    daemon.quantize(made, revision=1, check=False)
    daemon.fit(made, data(2))
    for route in ("compute_ranges", "quantize"):
        for revision in (1, 3):
            response = daemon.post(f"/v1/calibrations/{made}/{route}", {"revision": revision})
            assert "revision 2" in response.problem(409, "revision_changed")


def test_the_same_samples_again_count_with_a_warning(daemon):
    made = daemon.calibrate(MODEL)
    first = daemon.fit(made, data(1))["result"]
    again = daemon.fit(made, data(1)["input"][::-1].astype(np.float64))["result"]
    assert "duplicate_samples" not in codes(first) + codes(daemon.fit(made, data(2))["result"])
    assert "duplicate_samples" in codes(again) and again["total_samples"] == 16


def test_a_disabled_or_full_calibration_ignores_data(daemon):
    made = daemon.calibrate(MODEL)
    url = f"/v1/calibrations/{made}"

    def assert_ignored(code):
        observed = daemon.post(f"{url}/observe", data=data()).expect(200).json
        for result in (daemon.fit(made, data())["result"], observed):
            assert (result["counted"], result["fit"], codes(result)) == (False, None, [code])

    daemon.patch(url, {"enabled": False}).expect(200)
    assert_ignored("calibration_disabled")
    daemon.patch(url, {"enabled": True, "max_batches": 3}).expect(200)
    assert daemon.fit(made, data(), batch_size=2)["result"]["samples"] == 6
    assert_ignored("max_batches_reached")
    assert daemon.patch(url, {"max_batches": None}).json["revision"] == 1
    assert daemon.fit(made, data(2))["result"]["total_samples"] == 14


def test_consecutive_observations_are_one_fit(daemon):
    made = daemon.create_calibration()
    url = f"/v1/calibrations/{made}/observe"
    answers = [
        daemon.post(url + query, data={"t": np.float32([[0, high]])}).expect(200).json
        for query, high in (("", 1), ("", 2), ("?new_fit=true", 3))
    ]
    assert [(each["revision"], each["fits"]) for each in answers] == [(1, 1), (2, 1), (3, 2)]
    assert answers[0]["fit"] == answers[1]["fit"] != answers[2]["fit"]
    daemon.delete(f"/v1/calibrations/{made}/fits/{answers[2]['fit']}").expect(204)
    assert daemon.ranges(made, method="minmax", symmetric=False)["ranges"] == {"t": [0, 2]}
    daemon.start_fit(made, data()).problem(409, "model_required")
    daemon.start_quantize(made).problem(409, "model_required")

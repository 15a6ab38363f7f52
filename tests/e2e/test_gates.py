"""A job must not call a result good when it is not, or when its data cannot show that."""

import json

import numpy as np
import pytest
from builders import Graph
from harness import run_calibd

RNG = np.random.default_rng(0)
WEIGHT = RNG.standard_normal((64, 10)).astype(np.float32)
ROWS = RNG.standard_normal((128, 64)).astype(np.float32)
PIXELS = RNG.integers(0, 256, (128, 8, 8), dtype=np.uint8)
# It takes pixels of 0..1, and tells them apart by how they differ from gray.
CENTRED = -0.5 * WEIGHT.sum(0)
PIXEL_CLASSES = (PIXELS.reshape(128, 64) / 255 @ WEIGHT + CENTRED).argmax(1)


def classifier(weight=WEIGHT, bias=0, shape=(64,)):
    g = Graph()
    flat = g.op("Flatten", g.input("x", ["N", *shape]))
    return g.model({g.op("Gemm", flat, weight, np.zeros(10) + bias, out="logits"): ["N", 10]})


def failure(daemon, calibration, **recipe):
    job = daemon.wait(daemon.start_quantize(calibration, **recipe).expect().json)
    assert job["state"] == "failed"
    return job


def codes(result):
    return {warning["code"] for warning in result["warnings"]}


def test_a_required_share_counts_only_integer_kernels(daemon):
    calibration = daemon.calibrate(classifier(), {"x": ROWS})
    require = {"min_integer_share": 0.5}
    error = failure(daemon, calibration, form="stored", require=require)["error"]
    assert (error["code"], "min_integer_share" in error["detail"]) == ("requirement_not_met", True)
    report = daemon.quantize(calibration, form="static", require=require).report
    assert report["integer_kernel_share"] == 1


def test_a_collapsed_result_fails_and_keeps_its_report(daemon):
    scales = np.float32([1e5] + [1] * 63)
    calibration = daemon.calibrate(classifier(WEIGHT / scales[:, None]), {"x": ROWS * scales})
    job = failure(daemon, calibration, method="percentile")
    assert "require.min_sqnr_db" in job["error"]["detail"]
    assert daemon.get(f"/v1/jobs/{job['id']}/report").expect(200).json["check"]["sqnr_db"] < 10
    allowed = daemon.quantize(calibration, method="percentile", require={"min_sqnr_db": -100})
    assert "low_sqnr" in codes(allowed.report)


def test_the_least_sqnr_needs_the_check(daemon):
    calibration = daemon.calibrate(classifier(), {"x": ROWS})
    refusal = daemon.start_quantize(calibration, check=False, require={"min_sqnr_db": 20})
    assert "check cannot be false" in refusal.problem()


@pytest.mark.parametrize("labels", [((ROWS @ WEIGHT).argmax(1) + 1) % 10, np.arange(128) % 10])
def test_labels_that_float_gets_wrong_prove_nothing(daemon, labels):
    calibration = daemon.calibrate(classifier(), {"x": ROWS})
    scored = {"dataset": daemon.upload_dataset({"x": ROWS, "y": labels}), "labels": "y"}
    assert failure(daemon, calibration, accuracy=scored)["error"]["code"] == "labels_do_not_match"
    job = daemon.quantize(calibration).job["id"]
    assert "labels_do_not_match" in codes(daemon.evaluate(job=job, **scored))


def test_other_data_is_prepared_like_the_fit_where_that_applies(daemon):
    model = classifier(bias=CENTRED, shape=(8, 8, 1))
    calibration = daemon.calibrate(model, PIXELS, preprocess={}, num_samples=64)
    for given in PIXELS[..., None], (PIXELS[..., None] / 255).astype(np.float32):
        scored = {"dataset": daemon.upload_dataset({"x": given, "y": PIXEL_CLASSES}), "labels": "y"}
        result = daemon.quantize(calibration, accuracy=scored | {"max_drop": 0.1})
        for scores in result.report["accuracy"], daemon.evaluate(job=result.job["id"], **scored):
            assert (scores["reference_score"], scores["samples"]) == (1, 128)


def test_the_summary_has_both_scores_and_the_budgets_warnings(tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(classifier().SerializeToString())
    np.save(data := tmp_path / "x.npy", ROWS)
    rows = np.column_stack([ROWS, (ROWS @ WEIGHT).argmax(1)]).astype(str)
    rows[0, 0] = ""
    lines = [[*(f"x{i}" for i in range(64)), "label"], *rows]
    (table := tmp_path / "held.csv").write_text("\n".join(map(",".join, lines)))
    recipe = {"accuracy": {"dataset": str(table), "labels": "label", "max_drop": 0.1}}
    run = run_calibd(
        "quantize", model, data, "-o", tmp_path / "q.onnx", "--recipe", json.dumps(recipe)
    )
    assert "1 for float, " in run.stdout
    assert "in accuracy.dataset: " in run.stdout + run.stderr


@pytest.mark.parametrize(("top", "warned"), [(1, False), (255, True)])
def test_one_answer_for_every_sample_is_pointed_out(daemon, top, warned):
    model = classifier(WEIGHT / top, CENTRED, shape=(1, 8, 8))
    report = daemon.quantize(daemon.calibrate(model, PIXELS, preprocess={})).report
    assert ("same_answer" in codes(report)) == warned

"""What `auto` chooses, the check, accuracy budgets and requirements."""

import numpy as np
import pytest
from builders import Graph, dense_net, run, samples
from qdq import PLAIN, Case


@pytest.fixture(scope="module")
def fragile(daemon):
    """Six layers. The input of `guilty` rides on a large offset per sample, which it cancels."""
    g = Graph()
    x = g.input("input", ["N", 32])
    offset = g.op("Mul", g.op("ReduceMean", x, axes=[1]), 3000.0)
    for _ in range(3):
        x = g.op("Tanh", g.dense(x, 32, 32))
    weight = g.rng.standard_normal((32, 32)) / 5
    x = g.op("MatMul", g.op("Add", x, offset), weight - weight.mean(0), name="guilty")
    x = g.dense(g.op("Tanh", g.dense(x, 32, 32)), 32, 10, out="logits")
    model = g.model({x: ["N", 10]})
    return Case(daemon, model, samples(model, 128), batch_size=4)


@pytest.mark.parametrize("name", ["convolutional", "attention", "fragile"])
@pytest.mark.parametrize(
    "recipe", [{}, {"mode": "int8_sym", "target": "qnnpack", "smooth_quant": True}]
)
def test_the_resolved_recipe_gives_the_same_bytes(request, name, recipe):
    case = request.getfixturevalue(name)
    first = case.quantize(**recipe)
    resolved = first.report["recipe"]
    assert "auto" not in str(resolved)
    again = case.quantize(**resolved)
    assert again.bytes == first.bytes
    assert again.report["recipe"] == resolved


def test_the_number_of_threads_changes_nothing(start_daemon, convolutional):
    recipe = {"rounding": "compensated", "bias_correction": "full", "equalize": True}
    alone = Case(start_daemon("--workers", 1), convolutional.model, convolutional.data)
    assert alone.quantize(**recipe).bytes == convolutional.quantize(**recipe).bytes


def test_auto_says_what_it_chose(convolutional):
    report = convolutional.quantize().report
    fields = {decision["field"] for decision in report["decisions"]}
    refinements = {"method", "rounding", "bias_correction", "smooth_quant", "equalize"}
    assert fields == {"mode", "layers"} | refinements
    assert report["fits"][0]["samples"] == 48
    assert len(report["model"]["sha256"]) == 64


def test_auto_tries_no_more_once_every_output_is_within_50_db(daemon):
    g = Graph()
    shifted = g.op("Add", g.dense(g.input("x", ["N", 32]), 32, 32), 8.0)
    model = g.model({g.op("Mul", shifted, gain + 2.0): ["N", 32] for gain in range(40)})
    report = Case(daemon, model, samples(model, 64)).quantize().report
    reasons = {decision["field"]: decision["reason"] for decision in report["decisions"]}
    assert 50 < report["check"]["quality_db"] < 65  # so the forty noises add up to less than 50
    assert "over 50 dB" in reasons["bias_correction"]


def test_a_tiny_noisy_layer_gets_sixteen_bits_for_a_modest_gain(daemon):
    """Its steps are set by large weights on an input that is always zero."""
    g = Graph()
    weight = np.random.default_rng(0).standard_normal((8, 16))
    weight[0] = 12
    x = g.op("Tanh", g.op("MatMul", g.input("x", ["N", 8]), weight / 4, name="tiny"))
    x = g.op("Tanh", g.dense(x, 16, 256, name="wide"))
    model = g.model({g.dense(x, 256, 256, name="last"): ["N", 256]})
    data = samples(model, 128)
    data["x"][:, 0] = 0
    result = Case(daemon, model, data).quantize(
        rounding="nearest", smooth_quant=False, equalize=False, rotate=False
    )
    types = [result.layers[name]["weight"]["dtype"] for name in ("tiny", "wide", "last")]
    assert types == ["int16", "int8", "int8"]


def test_auto_clips_a_tensor_with_a_long_tail_when_that_helps(daemon):
    g = Graph()
    layer = g.conv(g.input("x", ["N", 4, 32, 32]), 4, 4)
    model = g.model({g.op("Tanh", layer, out="y"): ["N", 4, 32, 32]})
    data = samples(model, 256)
    data["x"][0, :, 0, 0] = 25
    case = Case(daemon, model, data, batch_size=8)
    result = case.quantize(activations="uint4")
    assert result.report["recipe"]["overrides"]["x"]["method"] != "minmax"
    assert result.sqnr_db(model, data) > case.plain(activations="uint4").sqnr_db(model, data) + 3


def test_the_check_reports_what_the_model_does(convolutional):
    result = convolutional.quantize(form="static")
    check = result.report["check"]
    logits = check["outputs"]["logits"]
    assert logits["sqnr_db"] == pytest.approx(
        result.sqnr_db(convolutional.model, convolutional.data), abs=2
    )
    assert logits["cosine"] > 0.999
    assert check["latency"]["float_ms"] > 0
    assert ("slower_than_float" in result.warnings) == (check["latency"]["speedup"] < 0.95)
    assert result.report["size_bytes"] == len(result.bytes)
    assert convolutional.quantize(check=False).report["check"] is None


def test_collapse_returns_the_guilty_layer_alone(fragile):
    result = fragile.quantize(form="static")
    assert result.report["recipe"]["layers"] == {"guilty": {"form": "float"}}
    assert "1 of the layers" in result.warnings["layers_restored"]
    assert result.sqnr_db(fragile.model, samples(fragile.model, seed=5)) > 25


@pytest.mark.parametrize(
    "recipe", [{"overrides": {"input": {"method": "mse"}}}, {"method": "minmax"}]
)
def test_an_explicit_recipe_is_obeyed_with_a_warning(fragile, recipe):
    result = fragile.quantize(**recipe, require={"min_sqnr_db": -100})
    assert "guilty" in result.quantized_layers()
    assert "low_sqnr" in result.warnings


@pytest.mark.parametrize("labelled", [False, True])
def test_a_budget_restores_the_fewest_layers(daemon, fragile, labelled):
    data = samples(fragile.model, 100, seed=7)
    budget = {"metric": "top1", "max_drop": 0.1}
    if labelled:
        data["answer"] = run(fragile.model, data)["logits"].argmax(1)
        budget["labels"] = "answer"
    result = fragile.plain(accuracy=budget | {"dataset": daemon.upload_dataset(data)})
    outcome = result.report["accuracy"]
    assert outcome["restored"] == ["guilty"]
    assert outcome["drop"] <= 0.1 < outcome["drop_before"]
    assert len(result.quantized_layers()) == 5


def test_a_budget_that_is_met_restores_nothing_and_one_that_cannot_be_says_so(daemon, dense):
    budget = {"dataset": daemon.upload_dataset(dense.data), "metric": "cosine"}
    assert dense.plain(accuracy=budget | {"max_drop": 0.01}).report["accuracy"]["restored"] == []
    error = dense.refusal(accuracy=budget | {"max_drop": 0})
    assert error["code"] == "accuracy_not_met"


@pytest.mark.parametrize(
    ("recipe", "named"),
    [
        ({"require": {"min_integer_share": 0.9}, "form": "static"}, "min_integer_share"),
        ({"require": {"max_size_ratio": 0.1}}, "max_size_ratio"),
        ({"require": {"min_speedup": 1000}}, "min_speedup"),
        ({"require": {"max_drop": 0.05}, "method": "minmax"}, "max_drop"),
    ],
)
def test_a_failed_requirement_keeps_its_report(daemon, fragile, recipe, named):
    job = daemon.wait(daemon.start_quantize(fragile.calibration, **recipe))
    assert job["error"]["code"] == "requirement_not_met"
    assert named in job["error"]["detail"]
    assert daemon.get(f"/v1/jobs/{job['id']}/report").expect(200).json["layers"]
    daemon.get(f"/v1/jobs/{job['id']}/model").problem()


def test_a_met_requirement_passes(fragile):
    gates = {"min_integer_share": 0.7, "max_drop": 0.2, "max_size_ratio": 1, "min_speedup": 0.001}
    result = fragile.quantize(form="static", require=gates)
    assert result.report["integer_kernel_share"] == pytest.approx(1 - 32 / (5 * 32 + 10))


def test_little_data_and_moving_ranges_are_warned_of(daemon, dense):
    assert dense.plain().warnings == {}
    model = dense_net()
    few = Case(daemon, model, samples(model, 2))
    assert "too_little_data" in few.quantize(form="static").warnings
    given = daemon.ranges(few.calibration)["ranges"]
    assert "too_little_data" not in few.quantize(ranges=given).warnings
    enough = Case(daemon, model, samples(model, 64))
    assert "too_little_data" not in enough.plain().warnings
    assert "too_little_data" in enough.plain(activations={"per_channel": True}).warnings
    growing = samples(model, 64)["input"] * np.geomspace(1, 30, 64, dtype=np.float32)[:, None]
    assert "ranges_still_moving" in Case(daemon, model, growing).plain().warnings


def test_last_fits_forgets_old_data(daemon):
    model = dense_net()
    old, new = samples(model, seed=3)["input"] * 10, samples(model, seed=4)
    both, recent = Case(daemon, model, old), Case(daemon, model, new)
    daemon.fit(both.calibration, new)
    assert both.quantize(last_fits=1).bytes == recent.quantize().bytes
    assert both.ranges(last_fits=1)["samples"] == 32
    assert both.quantize(**PLAIN).input("gemm1").scale > 5 * recent.plain().input("gemm1").scale


@pytest.mark.parametrize("stray", range(4))
def test_one_unnormalised_sample_never_ruins_the_model_in_silence(daemon, stray):
    """Whether or not the stray sample is among those that judge, where it swamps the SQNR."""
    model = dense_net()
    data, fresh = samples(model, 12), samples(model, seed=2)
    data["input"][stray] *= 500
    result = Case(daemon, model, data).quantize()
    warned = not {"low_sqnr", "hidden_loss"}.isdisjoint(result.warnings)
    assert warned or result.sqnr_db(model, fresh) > 15

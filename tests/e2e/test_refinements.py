"""Rounding, bias correction, smoothing and equalization, each on a model that needs it."""

import numpy as np
import pytest
from builders import Graph, dense_net, run, samples
from qdq import Case


def correlated(count, seed, size=64):
    mixing = np.random.default_rng(0).standard_normal((8, size))
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((count, 8)) @ mixing + 0.3 * rng.standard_normal((count, size))
    return {"input": values.astype(np.float32)}


def test_rounding_wins_back_bits_on_new_data(daemon):
    case = Case(daemon, dense_net(sizes=(64, 96)), correlated(512, 1), batch_size=16)
    fresh = correlated(256, 2)

    def score(rounding, **weights):
        result = case.plain(rounding=rounding, activations="float", weights=weights)
        assert result.layers["gemm1"]["weight"]["rounding"] == rounding
        return result.sqnr_db(case.model, fresh)

    assert score("compensated", reduce_range=True) > score("nearest", reduce_range=False)
    assert score("compensated", dtype="int4") > score("nearest", dtype="int4") + 6
    assert score("learned", dtype="int2") > score("compensated", dtype="int2") + 1


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strides": [2, 2]},
        {"dilations": [2, 2]},
        {"group": 4},
        {"group": 8},
        {"pads": [0, 2, 1, 0]},
    ],
)
def test_compensation_follows_a_convolutions_geometry(daemon, options):
    g = Graph()
    model = g.model(
        {g.conv(g.input("x", ["N", 8, 12, 12]), 8, 16, out="y", **options): ["N", 16, "H", "W"]}
    )

    def smooth(seed):
        return {"x": samples(model, 32, seed)["x"].cumsum(2).cumsum(3)}

    case = Case(daemon, model, smooth(1))
    nearest, compensated = (
        case.plain(rounding=way, activations="float").sqnr_db(model, smooth(2))
        for way in ("nearest", "compensated")
    )
    assert compensated > nearest + 2


@pytest.mark.parametrize("kind", ["conv", "depthwise", "no bias", "matmul"])
def test_bias_correction_removes_the_mean_error(daemon, kind):
    g = Graph()
    x = g.input("x", ["N", 8, 8, 8])
    if kind == "matmul":
        y = g.op("MatMul", x, g.weight(8, 8), out="y")
    else:
        y = g.conv(
            x,
            8,
            8,
            group=8 if kind == "depthwise" else 1,
            bias=kind != "no bias",
            pads=[0] * 4,
            out="y",
        )
    model = g.model({y: ["N", 8, "H", "W"]})
    data = {"x": samples(model)["x"] + 5}
    case = Case(daemon, model, data)

    def mean_error(correction):
        result = case.plain(weights="int4", bias_correction=correction)
        error = run(result.bytes, data, False)["y"] - run(model, data)["y"]
        return np.abs(error.mean((0, 1, 2) if kind == "matmul" else (0, 2, 3))).max()

    assert max(mean_error("fast"), mean_error("full")) < mean_error("none") / 10


def test_full_correction_also_sees_the_activations_error(convolutional):
    fast, full = (
        convolutional.plain(activations="uint4", bias_correction=way).sqnr_db(
            convolutional.model, convolutional.data
        )
        for way in ("fast", "full")
    )
    assert full > fast + 1


def test_auto_corrects_fully_where_rounded_activations_have_a_mean_error(daemon):
    """Most of the input lies on a floor that is a third of a step from the nearest level."""
    g = Graph()
    model = g.model({g.conv(g.input("x", ["N", 8, 8, 8]), 8, 8, 1, out="y"): ["N", 8, "H", "W"]})
    data, fresh = (
        {"x": np.clip(4 * samples(model, 64, seed)["x"] - 6, -0.13, 9.87)} for seed in (1, 2)
    )
    case = Case(daemon, model, data)
    auto, fast = (
        case.quantize(form="static", method="minmax", rounding="nearest", bias_correction=way)
        for way in ("auto", "fast")
    )
    assert auto.report["recipe"]["bias_correction"] == "full"
    assert auto.sqnr_db(model, fresh) > fast.sqnr_db(model, fresh) + 1


def test_a_full_correction_that_does_harm_is_named(daemon):
    """It spreads what the range clips off a few large values over all the small ones."""
    g = Graph()
    hidden = g.conv(g.input("x", ["N", 8, 8, 8]), 8, 8, 1)
    model = g.model({g.op("Tanh", hidden, out="y"): ["N", 8, "H", "W"]})
    data = samples(model, 64)
    data["x"][:, :, 0, 0] = 12
    case = Case(daemon, model, data)
    report = case.plain(ranges={"x": [-8, 8]}, bias_correction="full", check=True).report
    assert "correction_hurts" in [warning["code"] for warning in report["warnings"]]


def outlier_model(residual):
    """A normalisation with one large gain, whose reader's weights are small to match."""
    g = Graph(opset=17)
    gain = np.where(np.arange(32) == 3, 60.0, 1.0)
    x = g.op("LayerNormalization", g.input("x", ["N", 16, 32]), gain, np.zeros(32))
    y = g.op("MatMul", x, g.rng.standard_normal((32, 32)) / gain[:, None], name="layer")
    if residual:
        y = g.op("Add", y, g.op("Tanh", x))
    return g.model({g.op("Neg", y, out="y"): ["N", 16, 32]})


@pytest.mark.parametrize("residual", [False, True])
def test_smoothing_folds_into_a_gain_where_it_can(daemon, residual):
    model = outlier_model(residual)
    case, fresh = Case(daemon, model, samples(model, 64)), samples(model, seed=2)
    plain, smoothed = (case.plain(smooth_quant=smooth) for smooth in (False, True))
    assert smoothed.sqnr_db(model, fresh) > plain.sqnr_db(model, fresh) + 12
    assert ("Mul" in smoothed.types) == residual
    automatic = case.quantize(form="static")
    assert automatic.report["recipe"]["smooth_quant"] is True
    assert automatic.sqnr_db(model, fresh) > 30


def test_a_given_alpha_is_obeyed(daemon):
    model = outlier_model(residual=True)
    case = Case(daemon, model, samples(model, 64))
    results = [case.plain(smooth_quant={"alpha": alpha}) for alpha in (0.2, 0.9)]
    assert [result.report["rescaled"][0]["alpha"] for result in results] == [0.2, 0.9]
    assert results[0].bytes != results[1].bytes


@pytest.mark.parametrize("target", ["vnni", "qnnpack"])
def test_equalization_evens_out_channels_between_layers(daemon, target):
    g = Graph()
    spread = np.logspace(-1, 1.5, 8)
    first = g.rng.standard_normal((8, 3, 3, 3)) * spread.reshape(8, 1, 1, 1)
    second = g.rng.standard_normal((8, 1, 3, 3)) / spread.reshape(8, 1, 1, 1)
    x = g.op("Relu", g.op("Conv", g.input("x", ["N", 3, 16, 16]), first, spread))
    x = g.op("MaxPool", x, kernel_shape=[2, 2])
    model = g.model({g.op("Conv", x, second, group=8, out="y"): ["N", 8, 11, 11]})
    case, fresh = Case(daemon, model, samples(model, 64)), samples(model, seed=2)
    plain, equalized = (case.plain(equalize=equalize, target=target) for equalize in (False, True))
    assert equalized.sqnr_db(model, fresh) > plain.sqnr_db(model, fresh) + 12
    assert equalized.types == plain.types


def test_rescaling_leaves_the_float_result_alone(attention):
    wide = {"activations": "uint16", "weights": "int16"}
    result = attention.plain(smooth_quant={"alpha": 0.5}, equalize=True, **wide)
    assert len(result.report["rescaled"]) == 4
    assert result.sqnr_db(attention.model, attention.data) > 65


@pytest.mark.parametrize(
    "recipe",
    [
        {"rounding": "compensated"},
        {"bias_correction": "full"},
        {"smooth_quant": True},
        {"equalize": True},
    ],
)
def test_refinements_need_samples_but_can_be_given_some(daemon, recipe):
    model = dense_net(seed=41)
    dataset = daemon.upload_dataset(samples(model, seed=41 + len(str(recipe))))
    calibration = daemon.calibrate(model, dataset)
    daemon.delete(f"/v1/datasets/{dataset}?force=true").expect()
    daemon.start_quantize(calibration, **recipe).problem(409, "samples_required")
    assert "no samples" in str(daemon.quantize(calibration).report["decisions"])
    other = daemon.upload_dataset(samples(model, 20))
    assert daemon.quantize(calibration, dataset=other, **recipe).report["check"]["sqnr_db"] > 25


def test_fast_correction_without_a_fit_takes_its_means_from_a_named_data_set(daemon, dense):
    recipe = {"activations": "float", "rounding": "nearest", "bias_correction": "fast"}
    empty = daemon.calibrate(dense.model)
    assert daemon.failure(daemon.start_quantize(empty, **recipe))["code"] == "samples_required"
    result = daemon.quantize(empty, dataset=daemon.upload_dataset(dense.data), **recipe)
    assert all(layer["bias_corrected"] for layer in result.report["layers"])

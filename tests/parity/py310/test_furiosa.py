"""furiosa-quantizer's Calibrator, which does the work behind optimum-furiosa's `fit`."""

import numpy as np
import onnx
import pytest
from builders import dense_net, samples
from furiosa.quantizer import CalibrationMethod, Calibrator
from streams import SHAPES, fit_stream, one_layer, squared_error, stream


def their_ranges(model, calls, method, symmetric):
    kind = getattr(CalibrationMethod, f"{method}_{'SYM' if symmetric else 'ASYM'}")
    calibrator = Calibrator(onnx.shape_inference.infer_shapes(model), kind)
    for batches in calls:
        calibrator.collect_data([batch] for batch in batches)
    return calibrator.compute_range()


def error_of(values, low, high):
    scale = (high - low) / 255
    return squared_error(values, scale, round(-low / scale))


def spanned(answer, name):
    """Theirs hold zero and are one-sided for a tensor with no negative value, as our grids are."""
    low, high = answer["ranges"][name]
    grid = answer["qparams"][name]
    return [0 if grid["zero_point"] == grid["qmin"] else low, max(high, 0)]


@pytest.mark.parametrize("symmetric", [False, True])
def test_min_max_of_inner_tensors_over_several_calls(daemon, symmetric):
    model = dense_net(batch=4)
    batches = samples(model)["input"].reshape(2, 4, 4, 16)
    calibration = daemon.calibrate(model)
    for call in batches:
        daemon.fit(calibration, call.reshape(-1, 16))
    theirs = their_ranges(model, batches, "MIN_MAX", symmetric)
    ours = daemon.ranges(calibration, method="minmax", symmetric=symmetric)
    assert {"input", "relu1_out"} <= ours["ranges"].keys()
    for name in ours["ranges"]:
        assert spanned(ours, name) == pytest.approx(theirs[name], rel=1e-5), name


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("symmetric", [False, True])
def test_percentile(daemon, shape, symmetric):
    batches = stream(shape, batches=40)
    theirs = their_ranges(one_layer(batches.shape[1])[0], [batches], "PERCENTILE", symmetric)["x"]
    calibration = fit_stream(daemon, batches)
    for end, side in enumerate([batches < 0, batches > 0]):
        # Theirs clips 0.01% of each sign's values, where ours clips 0.01% of all at each end.
        share = 1 if symmetric or batches.min() >= 0 else side.mean()
        recipe = {"method": "percentile", "percentile": 100 - 0.01 * share, "symmetric": symmetric}
        ours = spanned(daemon.ranges(calibration, **recipe), "x")
        assert ours[end] == pytest.approx(theirs[end], abs=0.01 * np.ptp(theirs))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("method", "slack"), [("mse", 1.02), ("sqnr", 1.25), ("entropy", 1.25)])
def test_searches_lose_no_more(daemon, shape, method, slack):
    """The searches are not the same, so they are compared by the error that they leave.

    Only symmetric ones: furiosa's asymmetric MSE takes two minutes a tensor.
    """
    batches = stream(shape, batches=40)
    theirs = their_ranges(one_layer(batches.shape[1])[0], [batches], method.upper(), True)["x"]
    recipe = {"method": method, "symmetric": True, "scale_convention": "full"}
    ours = spanned(daemon.ranges(fit_stream(daemon, batches), **recipe), "x")
    assert error_of(batches, *ours) <= slack * error_of(batches, *theirs), (ours, theirs)

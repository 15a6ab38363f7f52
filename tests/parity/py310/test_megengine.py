"""MegEngine's observers."""

import megengine
import pytest
from megengine import quantization
from streams import SHAPES, WIDTH, fit_stream, stream

MODES = {True: quantization.QuantMode.SYMMERTIC, False: quantization.QuantMode.ASYMMERTIC}
OBSERVERS = {
    "minmax": quantization.MinMaxObserver,
    "ema": quantization.ExponentialMovingAverageObserver,
}


def show(observer, batches):
    for batch in batches:
        observer(megengine.Tensor(batch))


def assert_same(daemon, calibration, observer, method="minmax", dtype="int8", symmetric=True):
    ours = daemon.ranges(
        calibration,
        method=method,
        symmetric=symmetric,
        scale_convention="full",
        eps=1e-5,
        activations={"dtype": dtype},
    )["qparams"]["x"]
    theirs = observer.get_qparams()
    assert ours["scale"] == pytest.approx(theirs.scale.item(), rel=1e-5)
    assert (ours["qmin"], ours["qmax"]) == (observer.qmin, observer.qmax)
    middle = (observer.qmin + observer.qmax + 1) // 2
    assert ours["zero_point"] == (middle if symmetric else theirs.zero_point.item())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint4", "int4"])
def test_observers(daemon, shape, dtype):
    batches = stream(shape)
    calibration = fit_stream(daemon, batches)
    for method, kind in OBSERVERS.items():
        for symmetric, mode in MODES.items():
            observer = kind(mode=mode, dtype=f"q{dtype}")
            show(observer, batches)
            assert_same(daemon, calibration, observer, method, dtype, symmetric)


@pytest.mark.parametrize("gain", [0, 1e-7])
def test_eps_is_the_least_scale(daemon, gain):
    batches, observer = stream("normal") * gain, quantization.MinMaxObserver()
    show(observer, batches)
    assert_same(daemon, fit_stream(daemon, batches), observer)


def test_a_disabled_observer_ignores_data(daemon):
    batches, observer = stream("normal"), quantization.ExponentialMovingAverageObserver()
    show(observer, batches[:4])
    calibration = fit_stream(daemon, batches[:4])
    for enabled, part in ((False, batches[4:8] * 100), (True, batches[8:])):
        (observer.enable if enabled else observer.disable)()
        show(observer, part)
        daemon.patch(f"/v1/calibrations/{calibration}", {"enabled": enabled}).expect(200)
        daemon.fit(calibration, part.reshape(-1, WIDTH), batch_size=part.shape[1])
    assert_same(daemon, calibration, observer, "ema")

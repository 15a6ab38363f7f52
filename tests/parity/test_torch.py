"""PyTorch's observers, and the configurations that Lightning's callback builds from them."""

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from streams import SHAPES, fit_stream, one_layer, squared_error, stream
from torch.ao import quantization as ao

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def observed(observer, batches):
    for batch in batches:
        observer(torch.from_numpy(batch))
    return [value.numpy().squeeze() for value in observer.calculate_qparams()]


def assert_same(ours, scale, zero_point):
    assert_allclose(ours["scale"], scale, rtol=1e-5)
    assert_array_equal(ours["zero_point"], zero_point)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("symmetric", [False, True])
def test_min_max_and_moving_average(daemon, shape, dtype, symmetric):
    batches = stream(shape)
    calibration = fit_stream(daemon, batches)
    settings = {
        "dtype": getattr(torch, f"q{dtype}"),
        "qscheme": torch.per_tensor_symmetric if symmetric else torch.per_tensor_affine,
    }
    recipe = {"symmetric": symmetric, "scale_convention": "full", "activations": {"dtype": dtype}}
    for method, observer in (
        ({"method": "minmax"}, ao.MinMaxObserver(**settings)),
        ({"method": "ema", "momentum": 0.99}, ao.MovingAverageMinMaxObserver(**settings)),
    ):
        ours = daemon.ranges(calibration, **recipe, **method)["qparams"]["x"]
        assert_same(ours, *observed(observer, batches))


def test_per_channel_activations(daemon):
    batches = stream("normal")
    ours = daemon.ranges(
        fit_stream(daemon, batches), method="minmax", activations={"per_channel": True}
    )
    assert_same(ours["qparams"]["x"], *observed(ao.PerChannelMinMaxObserver(ch_axis=1), batches))


@pytest.mark.parametrize("shape", SHAPES)
def test_histogram(daemon, shape):
    """In one call, since torch smears its bins each time the range grows."""
    batches = stream(shape, batches=40)
    ours = daemon.ranges(fit_stream(daemon, batches), method="histogram")["qparams"]["x"]
    scale, zero_point = observed(ao.HistogramObserver(), [batches])
    assert ours["scale"] == pytest.approx(scale, rel=0.03)
    assert squared_error(batches, ours["scale"], ours["zero_point"]) == pytest.approx(
        squared_error(batches, scale, zero_point), rel=0.05
    )


@pytest.mark.parametrize("backend", ["fbgemm", "qnnpack"])
@pytest.mark.parametrize("shape", ["normal", "relu"])
def test_lightning_backends(daemon, backend, shape):
    """Lightning's `average` is torch's default training configuration for the backend."""
    qconfig, batches = ao.get_default_qat_qconfig(backend, version=0), stream(shape)
    activation, weight = qconfig.activation(), qconfig.weight()
    ours = daemon.ranges(fit_stream(daemon, batches), target=backend, method="ema", momentum=0.99)
    assert_same(ours["qparams"]["x"], *observed(activation, batches))
    assert_same(ours["qparams"]["w"], *observed(weight, [one_layer()[1]]))
    for name, theirs in (("x", activation), ("w", weight)):
        ends = ours["qparams"][name]["qmin"], ours["qparams"][name]["qmax"]
        assert ends == (theirs.quant_min, theirs.quant_max)


def test_collection_limit(daemon):
    batches = stream("normal")
    fake = ao.get_default_qat_qconfig("qnnpack", version=0).activation()
    observed(fake, batches[:5])
    fake.disable_observer()
    calibration = daemon.calibrate(one_layer()[0])
    daemon.patch(f"/v1/calibrations/{calibration}", {"max_batches": 5}).expect(200)
    for part in (batches[:3], batches[3:]):
        daemon.fit(calibration, part.reshape(-1, part.shape[2]), batch_size=part.shape[1])
    ours = daemon.ranges(calibration, target="qnnpack", method="ema", momentum=0.99)
    assert_same(ours["qparams"]["x"], *observed(fake, batches[5:]))

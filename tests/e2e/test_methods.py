"""Each range method against NumPy on the raw activations."""

import builders
import numpy as np
import pytest
from activations import raw_activations, squared_error

SAMPLES = 48
# Folding BatchNorm and the runtime's choice of kernels move activations in their last bits.
LAST_BITS = {"rel": 1e-4, "abs": 1e-5}


@pytest.fixture(scope="module")
def fitted(daemon):
    model = builders.conv_net(seed=3)
    arrays = builders.samples(model, SAMPLES)
    arrays["input"] *= np.exp(np.random.default_rng(0).normal(0, 0.3, (SAMPLES, 1, 1, 1)))
    calibration = daemon.calibrate(model, arrays, batch_size=4)
    names = daemon.ranges(calibration, method="minmax")["ranges"]
    raw = raw_activations(model, arrays, names)
    assert len(raw) >= 8

    def each(**recipe):
        ranges = daemon.ranges(calibration, **recipe)["ranges"]
        return [(name, raw[name], ranges[name]) for name in names]

    # Tensors that share a scale have the range of their union.
    alone = {
        name
        for name, values, found in each(method="minmax", symmetric=False)
        if list(names.values()).count(names[name]) == 1
    }
    assert "input" in alone and len(alone) >= 5
    return lambda **recipe: [row for row in each(**recipe) if row[0] in alone]


def test_minmax_is_exact(fitted):
    for name, values, found in fitted(method="minmax", symmetric=False):
        assert found == pytest.approx([values.min(), values.max()], **LAST_BITS), name
        if name == "input":
            assert np.float32(found).tolist() == [values.min(), values.max()]


def test_mean_minmax_averages_samples(fitted):
    for name, values, found in fitted(method="mean_minmax", symmetric=False):
        rows = values.reshape(SAMPLES, -1)
        assert found == pytest.approx([rows.min(1).mean(), rows.max(1).mean()], **LAST_BITS), name


def moving_average(series, momentum):
    average = series[0]
    for value in series[1:]:
        average = momentum * average + (1 - momentum) * value
    return average


def test_moving_averages_follow_the_batches_in_order(fitted):
    for name, values, found in fitted(method="ema", symmetric=False, momentum=0.7):
        batches = values.reshape(SAMPLES // 4, -1)
        expected = [moving_average(ends, 0.7) for ends in (batches.min(1), batches.max(1))]
        assert found == pytest.approx(expected, **LAST_BITS), name
    for name, values, found in fitted(method="absmax"):
        expected = moving_average(np.abs(values).reshape(SAMPLES // 4, -1).max(1), 0.9)
        assert found[1] == pytest.approx(expected, **LAST_BITS), name


@pytest.mark.parametrize("percent", [99, 99.99])
def test_percentile_is_within_half_a_percent(fitted, percent):
    for name, values, found in fitted(method="percentile", percentile=percent, symmetric=False):
        expected = np.percentile(values, [100 - percent, percent])
        assert found == pytest.approx(expected, rel=0.005, abs=1e-5), name
    for name, values, found in fitted(method="percentile", percentile=percent, symmetric=True):
        assert found[1] == pytest.approx(np.percentile(np.abs(values), percent), rel=0.005), name


@pytest.mark.parametrize("symmetric", [False, True])
def test_mse_is_within_two_percent_of_the_best(fitted, symmetric):
    # On fewer values, luck in rounding outweighs the choice of range.
    rows = [row for row in fitted(method="mse", symmetric=symmetric) if row[1].size > 20000]
    assert len(rows) >= 4
    for name, values, found in rows:
        shares = np.linspace(0.5, 1, 11)
        two_ends = values.min() < 0 and not symmetric
        pairs = [(a, b) for b in shares for a in (shares[::2] if two_ends else [b])]
        best = min(
            squared_error(values, a * values.min(), b * values.max(), symmetric) for a, b in pairs
        )
        assert squared_error(values, *found, symmetric) <= 1.02 * best, name


def divergence(counts, kept, levels):
    """KL(P || Q) as TensorRT describes it, bin by bin."""
    p = counts[:kept].astype(np.float64)
    p[-1] += counts[kept:].sum()
    level = np.searchsorted(np.arange(1, levels + 1) * kept // levels, np.arange(kept), "right")
    used = p > 0
    q = np.bincount(level, counts[:kept]) / np.maximum(np.bincount(level, used), 1)
    p, q = p[used] / p.sum(), np.maximum(q[level][used], 1e-4)
    return np.sum(p * np.log(p / (q / q.sum())))


def test_entropy_is_near_the_least_divergence(daemon):
    values = np.random.default_rng(1).laplace(size=(4, 100000)).astype(np.float32)
    model = builders.dense_net(sizes=(500, 4))
    calibration = daemon.calibrate(model, values.reshape(-1, 500), batch_size=100)
    found = daemon.ranges(calibration, method="entropy", symmetric=True)["ranges"]["input"][1]
    top = np.abs(values).max()
    counts, _ = np.histogram(np.abs(values), 2048, (0, top))
    best = min(range(128, 2049, 8), key=lambda kept: divergence(counts, kept, 128))
    assert found == pytest.approx(best / 2048 * top, rel=0.1)
    assert found < 0.9 * top


@pytest.mark.parametrize("method", ["entropy", "sqnr", "histogram"])
@pytest.mark.parametrize("symmetric", [False, True])
def test_other_searches_keep_the_bulk_of_rectified_tensors(fitted, method, symmetric):
    for name, values, found in fitted(method=method, symmetric=symmetric):
        assert np.percentile(values, 99.5) <= found[1] <= np.abs(values).max() * 1.0001, name


@pytest.mark.parametrize("channels", [8, 16, 24])
def test_channel_ranges_survive_blocked_layouts(daemon, channels):
    g = builders.Graph()
    x = g.input("input", ["N", 3, 9, 7])
    first = g.op("Clip", g.conv(x, 3, channels), 0.25, 2.0, out="first")
    second = g.conv(first, channels, channels, out="second")
    joined = g.op("Relu", g.op("Add", second, first), out="joined")
    model = g.model({g.conv(joined, channels, 4, out="y"): ["N", 4, 9, 7]})
    arrays = builders.samples(model, 6)
    calibration = daemon.calibrate(model, arrays, batch_size=2)
    recipe = {"method": "minmax", "symmetric": False, "activations": {"per_channel": True}}
    ranges = daemon.ranges(calibration, **recipe)["ranges"]
    for name, values in raw_activations(model, arrays, ["first", "second", "joined"]).items():
        expected = np.array([values.min((0, 2, 3)), values.max((0, 2, 3))])
        if name != "second":  # Add takes no per-channel input
            assert np.array(ranges[name]) == pytest.approx(expected, **LAST_BITS), name
        histogram = daemon.get(f"/v1/calibrations/{calibration}/histogram?tensor={name}").json
        assert (histogram["count"], histogram["zeros"]) == (values.size, np.sum(values == 0))

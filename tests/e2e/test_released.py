"""Programs that were written for the release keep working. test_formats.py opens its data folder,
and `make test-released` runs the released program itself."""

import pytest
from released import (
    MODELS,
    assert_recipes_stay_static,
    assert_statistics_serve,
    export,
    load_record,
    static_layers,
)

HEAD_BYTES = len("CALSTATS") + 2 + 64  # with the version and the fingerprint


@pytest.fixture(params=MODELS)
def record(request):
    return load_record(request.param)


def test_its_statistics_merge_and_give_every_range_that_they_gave(daemon, record):
    assert_statistics_serve(daemon, record)


def test_new_statistics_have_the_version_and_fingerprint_that_it_asks_for(daemon, record):
    new = export(daemon, daemon.calibrate(record.model, record.data))
    assert new[:HEAD_BYTES] == record.statistics[:HEAD_BYTES]


def test_its_recipes_and_those_of_its_reports_give_calibrated_layers(daemon, record):
    assert all(layers for _, layers in record.answers["recipes"])
    assert_recipes_stay_static(daemon, record)


def test_its_ranges_give_calibrated_layers_with_no_data(daemon, record):
    result = daemon.quantize(daemon.calibrate(record.model), ranges=record.answers["ranges"])
    assert set(record.answers["recipes"][0][1]) <= set(static_layers(result.model))


def test_the_share_counts_the_multiply_adds_of_a_recurrent_layer(daemon):
    record = load_record("tagger")
    calibration = daemon.calibrate(record.model, record.data)
    scope = {"types": ["Einsum", "LSTM"]}
    report = daemon.quantize(calibration, form="static", ignored_scope=scope).report
    dense, others = 32 * (32 + 8), 32 * 32 + 2 * 128 * 32
    assert report["integer_kernel_share"] == pytest.approx(dense / (dense + others))

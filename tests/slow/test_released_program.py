"""Today's calibd beside the released one, which CALIBD_RELEASED names, on every generated model."""

import os

import awkward
import pytest
import results
from control import assert_sound
from harness import Daemon
from released import (
    EXACT,
    assert_recipes_stay_static,
    assert_statistics_serve,
    export,
    make_record,
    merged,
)


class Released(Daemon):
    binary = os.environ["CALIBD_RELEASED"]


def model_and_data(name):
    if name in results.CASES:
        return results.CASES[name].model, results.CASES[name].calibration
    return awkward.CASES[name].build(), awkward.CASES[name].data(seed=1, count=16)


@pytest.mark.parametrize("name", [*awkward.CASES, *results.CASES])
def test_statistics_recipes_and_the_data_folder_carry_over(daemon, start_daemon, name):
    old = start_daemon(kind=Released)
    record = make_record(old, *model_and_data(name), [{}, {"method": "percentile"}])
    assert_statistics_serve(daemon, record)
    assert_recipes_stay_static(daemon, record)

    new_statistics = export(daemon, daemon.calibrate(record.model, record.data))
    calibration = merged(old, record.model, new_statistics)
    assert old.ranges(calibration, **EXACT)["ranges"].keys() == record.answers["ranges"].keys()
    old.quantize(calibration)

    old.stop()
    upgraded = start_daemon("--data-dir", old.data_dir)
    calibrations = upgraded.get("/v1/calibrations").json["items"]
    assert len(calibrations) == 2
    for each in calibrations:
        assert upgraded.quantize(each["id"]).job["result"]["weight_share"] > 0
    assert_sound(old.data_dir)

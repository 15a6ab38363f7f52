"""What a calibration keeps of its jobs saves work, has a bound, and changes no result."""

import pytest
from builders import conv_net, samples
from control import MODEL, assert_sound, data, metric, names_in
from damage import flip, remove, stored, truncate
from harness import ConnectedDaemon, run_calibd, wait_until


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(kind=ConnectedDaemon)


def kept_files(daemon):
    return list((daemon.data_dir / "kept").iterdir())


def test_the_same_recipe_is_not_worked_out_again_after_a_restart(daemon):
    made = daemon.calibrate(MODEL, data())
    first = daemon.quantize(made)
    bundle = daemon.get(f"/v1/jobs/{first.job['id']}/bundle").body
    daemon.delete(f"/v1/jobs/{first.job['id']}").expect(204)
    again = daemon.restart(kill=True).quantize(made)
    # Even the timings are equal, which no second measurement would give.
    assert first.report["check"]["latency"] and again.job["result"] == first.job["result"]
    assert daemon.get(f"/v1/jobs/{again.job['id']}/bundle").body == bundle


def test_results_equal_those_of_a_daemon_that_keeps_nothing(daemon, start_daemon):
    model = conv_net()
    forgetful = start_daemon("--max-kept", "0", kind=ConnectedDaemon)
    made = {each: each.calibrate(model, samples(model, 16)) for each in (daemon, forgetful)}

    def assert_equal(**recipe):
        kept, fresh = (each.quantize(made[each], **recipe) for each in made)
        assert kept.model == fresh.model, recipe
        assert kept.report["check"]["quality_db"] == fresh.report["check"]["quality_db"], recipe

    for recipe in ({}, {"target": "vnni"}, {"rounding": "compensated"}, {}):
        assert_equal(**recipe)
    for each in made:
        dataset = each.fit(made[each], samples(model, 16, 7)["input"] * 3)["result"]["dataset"]
    for recipe in ({}, {"last_fits": 1}, {"dataset": dataset}):
        assert_equal(**recipe)
    assert_equal(dataset=dataset, fit={"num_samples": 6})
    for each in made:  # this leaves the revision as it is, but changes the samples
        each.delete(f"/v1/datasets/{dataset}?force=true").expect(204)
    assert_equal()
    assert kept_files(daemon) and not kept_files(forgetful)


@pytest.mark.parametrize("damage", [truncate, flip, remove])
def test_damage_to_kept_files_is_no_damage(daemon, tmp_path, damage):
    made = daemon.calibrate(MODEL, data())
    good = daemon.quantize(made).model
    for path in kept_files(daemon):
        damage(path)
    assert_sound(daemon.data_dir)
    assert run_calibd("backup", "--data-dir", daemon.data_dir, tmp_path / "copy").returncode == 0
    assert not (tmp_path / "copy" / "kept").exists()
    assert daemon.quantize(made).model == good


def test_nothing_is_kept_that_came_from_a_damaged_data_set(daemon):
    made = daemon.calibrate(MODEL)
    dataset = daemon.fit(made, data()["input"])["result"]["dataset"]
    flip(stored(daemon, dataset, "upload"))
    assert daemon.failure(daemon.start_quantize(made))["code"] == "damaged_file"
    assert not kept_files(daemon)


def test_the_bound_evicts_what_was_used_longest_ago(daemon):
    first, second, third = (daemon.calibrate(MODEL, data()) for _ in range(3))
    daemon.quantize(first, rounding="nearest", check=False)
    most_bytes = int(2.5 * metric(daemon, "kept_bytes"))
    daemon.flags += ["--max-kept", str(most_bytes)]
    daemon.restart()
    for made in (second, first, third):
        daemon.quantize(made, rounding="nearest", check=False)
    assert metric(daemon, "kept_bytes") <= most_bytes
    largest = sorted(kept_files(daemon), key=lambda path: path.stat().st_size)[-2:]
    assert {path.name.split(".")[0] for path in largest} == {first, third}


def test_kept_files_go_with_their_revision_and_their_calibration(daemon):
    made, expiring = daemon.calibrate(MODEL, data()), daemon.calibrate(MODEL, data())
    daemon.quantize(made)
    of_first_revision = names_in(daemon, "kept")
    daemon.fit(made, data(2))
    daemon.quantize(made)
    wait_until(lambda: not of_first_revision & names_in(daemon, "kept"), "the old files to go")
    assert kept_files(daemon)
    daemon.delete(f"/v1/calibrations/{made}").expect(204)
    assert not kept_files(daemon)
    daemon.quantize(expiring)
    daemon.flags += ["--keep-unused", "1s"]
    daemon.restart()
    wait_until(lambda: not kept_files(daemon), "expiry")

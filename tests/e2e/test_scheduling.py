"""The order of jobs, cancelling, and sharing the daemon with long jobs."""

import signal
from concurrent.futures import ThreadPoolExecutor

from control import MODEL, calibration, data, job, metric, resume, signal_workers, stalled_fit
from harness import ConnectedDaemon, wait_until
from slow_work import write_slow_work


def test_jobs_on_one_calibration_take_effect_in_the_order_sent(start_daemon):
    daemon = start_daemon("--head-start", "0")
    made = daemon.calibrate(MODEL)
    first = stalled_fit(daemon, made, data(1))
    assert "wait" in daemon.post(f"/v1/calibrations/{made}/compute_ranges").problem(409)
    early = daemon.start_quantize(made, revision=1, check=False)
    second = daemon.start_fit(made, data(2))
    stale = daemon.start_quantize(made, revision=1, check=False)
    daemon.patch(f"/v1/calibrations/{made}", {"enabled": False}).expect(200)
    assert calibration(daemon, made)["pending_jobs"] == 4
    assert daemon.get(f"/v1/jobs/{second.json['id']}?wait=0.2").json["state"] == "queued"
    daemon.get(f"/v1/jobs/{early.json['id']}/model").problem(409, "job_not_finished")
    resume(daemon)
    assert daemon.succeed(first)["result"]["revision"] == 1
    daemon.succeed(early)
    assert daemon.succeed(second)["result"]["revision"] == 2
    assert daemon.failure(stale)["code"] == "revision_changed"


def test_cancelling_kills_the_worker_and_counts_nothing(start_daemon):
    daemon = start_daemon()
    made = daemon.calibrate(MODEL)
    running = stalled_fit(daemon, made, data())
    queued, after = (daemon.start_fit(made, data()).json["id"] for _ in range(2))
    [worker] = daemon.worker_pids()
    daemon.delete(f"/v1/jobs/{running}").problem(409, "job_not_finished")
    assert running in daemon.delete(f"/v1/calibrations/{made}").problem(409, "in_use")
    for each in (queued, running, running):
        assert daemon.post(f"/v1/jobs/{each}/cancel").expect(200).json["state"] == "cancelled"
    assert daemon.succeed(after)["result"]["total_samples"] == 8
    assert daemon.post(f"/v1/jobs/{after}/cancel").json["state"] == "succeeded"
    wait_until(lambda: worker not in daemon.worker_pids(), "the worker to end")
    assert metric(daemon, "jobs_cancelled_total") == 2


def test_long_jobs_do_not_starve_a_short_one(start_daemon):
    daemon = start_daemon("--jobs", "1", "--head-start", "0.1")
    first, second = (daemon.calibrate(MODEL) for _ in range(2))
    long_job = stalled_fit(daemon, first, data(1))
    on_trial = stalled_fit(daemon, second, data(2))
    wait_until(lambda: job(daemon, on_trial)["state"] == "queued", "the trial to end")
    # On a slow enough machine any job proves long, so the test does not insist on the first.
    wait_until(
        lambda: (
            daemon.post(
                f"/v1/calibrations/{daemon.calibrate(MODEL)}/partial_fit?wait=3",
                {"dataset": daemon.upload_dataset(data(3))},
            ).json["state"]
            == "succeeded"
        ),
        "a short job",
    )
    assert job(daemon, long_job)["state"] == "running"
    resume(daemon)
    assert daemon.succeed(on_trial)["result"]["total_samples"] == 8


def test_neither_a_backlog_nor_later_jobs_keep_a_job_from_its_trial(start_daemon, tmp_path):
    write_slow_work(tmp_path)
    flags = ("--jobs", "1", "--workers", "1", "--head-start", "1d")
    daemon = start_daemon(*flags, kind=ConnectedDaemon)
    model = daemon.upload_model(tmp_path / "slow.onnx")
    dataset = daemon.upload_dataset(tmp_path / "slow.npy")

    def submit():
        return daemon.start_fit(daemon.create_calibration(model), dataset).json["id"]

    def trials():
        return [line["job_id"] for line in daemon.log() if line["event"] == "job_started"][2:]

    def end_trial():
        started = trials()
        daemon.post(f"/v1/jobs/{started[-1]}/cancel").expect(200)
        wait_until(lambda: len(trials()) > len(started), "the next trial")

    for _ in range(20):
        submit()
    daemon.flags += ["--head-start", "0"]
    daemon.restart(kill=True)
    wait_until(trials, "the first trial")
    before = len(trials())
    wanted = submit()
    while wanted not in trials():
        submit()
        end_trial()
    assert trials().index(wanted) - before <= 5


def test_a_fit_deleted_while_another_runs_leaves_the_right_total(start_daemon):
    daemon = start_daemon()
    made = daemon.calibrate(MODEL, data(1))
    doomed = daemon.fit(made, data(2))["result"]["fit"]
    running = stalled_fit(daemon, made, data(3))
    daemon.delete(f"/v1/calibrations/{made}/fits/{doomed}").expect(204)
    assert daemon.ranges(made)["samples"] == 8
    resume(daemon)
    assert daemon.succeed(running)["result"]["total_samples"] == 16
    plain = daemon.calibrate(MODEL, data(1))
    daemon.fit(plain, data(3))
    assert (
        daemon.ranges(made, method="ema")["ranges"] == daemon.ranges(plain, method="ema")["ranges"]
    )


def test_one_warm_worker_serves_a_string_of_jobs_and_then_retires(start_daemon):
    daemon = start_daemon()
    made = daemon.calibrate(MODEL)
    for seed in range(3):
        daemon.fit(made, data(seed))
    assert metric(daemon, "workers_started_total") == 1
    daemon.flags += ["--keep-warm", "0"]
    daemon.restart().fit(made, data(9))
    wait_until(lambda: not daemon.worker_pids(), "the worker to retire")


def test_a_slow_upload_does_not_hold_up_the_next(start_daemon):
    daemon = start_daemon("--head-start", "0.1")
    daemon.upload_dataset(data(1))
    signal_workers(daemon, signal.SIGSTOP)
    with ThreadPoolExecutor(2) as pool:
        uploads = [pool.submit(daemon.upload_dataset, data(seed)) for seed in (2, 3)]
        wait_until(lambda: any(upload.done() for upload in uploads), "one upload")
        assert not all(upload.done() for upload in uploads)
        resume(daemon)
        assert len({upload.result() for upload in uploads}) == 2

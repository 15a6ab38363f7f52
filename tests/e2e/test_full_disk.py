"""Every way of freeing space, on a real file system that has none left."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from builders import dense_net, samples
from control import MODEL, calibration, data, metric, resume, stalled_fit
from harness import BINARY, ConnectedDaemon, npy, run_calibd, wait_until

pytestmark = pytest.mark.skipif(
    not shutil.which("unshare")
    or subprocess.run(["unshare", "-rm", "true"], capture_output=True, check=False).returncode != 0,
    reason="needs a mount namespace",
)


class SmallDisk(ConnectedDaemon):
    """Its data folder is a file system of 64 MiB that only the daemon's own mounts have."""

    def start(self):
        self.data_dir.mkdir()
        self.binary = self.folder / "mount-and-serve"
        inner = f'mount -t tmpfs -o size=64m tmpfs {self.data_dir} && exec {BINARY} "$@"'
        self.binary.write_text(f"#!/bin/sh\nexec unshare -rm sh -c '{inner}' calibd \"$@\"\n")
        self.binary.chmod(0o700)
        super().start()
        self.disk = Path(f"/proc/{self.process.pid}/root{self.data_dir}")
        return self

    def free_bytes(self):
        return shutil.disk_usage(self.disk).free

    def fill(self):
        wait_until(lambda: not any((self.disk / "scratch").iterdir()), "the scratch to go")
        with (self.disk / "filler").open("ab") as filler:
            os.posix_fallocate(filler.fileno(), filler.tell(), self.free_bytes() or 1)
        while (response := self.post("/v1/calibrations")).status == 201:
            pass  # the database's log had room left
        response.problem(507, "disk_full")


def test_fits_are_deleted_one_after_another_and_the_rest_add_up(start_daemon):
    daemon = start_daemon(kind=SmallDisk)
    made, clean = daemon.calibrate(MODEL, data(0)), daemon.calibrate(MODEL, data(0))
    doomed = [daemon.fit(made, data(seed))["result"]["fit"] for seed in range(1, 31)]
    running = stalled_fit(daemon, daemon.calibrate(MODEL), data(99))
    daemon.fill()
    daemon.post(f"/v1/jobs/{running}/cancel").expect(200)
    for fit in doomed:
        if daemon.free_bytes():
            daemon.fill()
        daemon.delete(f"/v1/calibrations/{made}/fits/{fit}").expect(204)
    (daemon.disk / "filler").unlink()
    assert daemon.ranges(made)["ranges"] == daemon.ranges(clean)["ranges"]


def test_a_fit_is_deleted_with_room_for_the_new_sum_but_not_for_the_commit(start_daemon):
    daemon = start_daemon(kind=SmallDisk)
    made, clean = daemon.calibrate(MODEL, data(0)), daemon.calibrate(MODEL, data(0))
    doomed = [daemon.fit(made, data(seed))["result"]["fit"] for seed in range(1, 17)]
    filler = daemon.disk / "filler"
    for pages, fit in enumerate(doomed, 1):
        daemon.ranges(made)  # which makes the sum anew if the last deletion could not
        daemon.fill()
        os.truncate(filler, filler.stat().st_size - pages * 4096)
        daemon.delete(f"/v1/calibrations/{made}/fits/{fit}").expect(204)
        filler.unlink()
    assert daemon.ranges(made)["ranges"] == daemon.ranges(clean)["ranges"]


def test_a_calibration_with_a_long_history_is_deleted(start_daemon):
    daemon = start_daemon(kind=SmallDisk)
    made = daemon.create_calibration()
    for _ in range(2000):
        daemon.post(f"/v1/calibrations/{made}/observe?new_fit=true", {"x": [[1.0]]}).expect(200)
    assert (daemon.disk / "calibd.db").stat().st_size > 2 << 20  # more than the first reserve
    daemon.fill()
    daemon.delete(f"/v1/calibrations/{made}").expect(204)
    daemon.get(f"/v1/calibrations/{made}").problem(404)


def test_a_job_fails_and_so_lets_go_of_what_it_holds(start_daemon):
    daemon = start_daemon(kind=SmallDisk)
    made = daemon.calibrate(MODEL)
    running = stalled_fit(daemon, made, data())
    daemon.fill()
    resume(daemon)
    assert daemon.wait(running)["error"]["code"] == "disk_full"
    daemon.delete(f"/v1/calibrations/{made}").expect(204)


def test_what_is_unpinned_expires(start_daemon):
    daemon = start_daemon("--keep-unused", "1s", kind=SmallDisk)
    large = npy(data(count=250_000)["input"])
    url = "/v1/datasets/" + daemon.post("/v1/datasets?pinned=true", data=large).json["id"]
    daemon.fill()
    daemon.patch(url, {"pinned": False}).expect(200)
    wait_until(lambda: daemon.get("/readyz").status == 200, "room")
    daemon.get(url).problem(404)


def test_an_idle_worker_does_not_hold_the_space_of_a_deleted_model(start_daemon):
    daemon = start_daemon("--keep-warm", "1d", kind=SmallDisk)
    model = dense_net(sizes=(1024, 2048))
    made = daemon.calibrate(model, samples(model, 2))
    owned = [f"calibrations/{made}", f"models/{calibration(daemon, made)['model']}"]
    daemon.fill()
    for path in owned:
        daemon.delete(f"/v1/{path}").expect(204)
    wait_until(
        lambda: daemon.free_bytes() > 1.8 * model.ByteSize(), "the upload and its prepared form"
    )


def test_kept_files_give_way_to_an_upload(start_daemon):
    daemon = start_daemon(kind=SmallDisk)
    daemon.quantize(daemon.calibrate(dense_net(sizes=(1024, 2048))), activations="float")
    kept_bytes = metric(daemon, "kept_bytes")
    assert kept_bytes > 2_000_000
    rows = int(daemon.free_bytes() + kept_bytes / 2) // data(count=1)["input"].nbytes
    daemon.upload_dataset(data(count=rows)["input"])
    assert metric(daemon, "kept_bytes") == 0


@pytest.mark.parametrize("left_over", [[], ["calibd.db-wal"], ["calibd.db-wal", "calibd.db-shm"]])
def test_a_read_only_copy_is_checked_and_restored(start_daemon, tmp_path, left_over):
    """It is a backup, or a snapshot of a folder whose newest changes are only in the log."""
    daemon, copy = start_daemon(), tmp_path / "100% odd?#"
    made = daemon.calibrate(MODEL, data())
    if left_over:
        daemon.kill()
        unwanted = {"calibd.db-shm"} - set(left_over)
        shutil.copytree(daemon.data_dir, copy, ignore=shutil.ignore_patterns(*unwanted))
    else:
        assert run_calibd("backup", "--data-dir", daemon.data_dir, copy).returncode == 0
    script = 'mount -o bind,ro "$1" "$1" && "$0" check "$1" && "$0" backup --data-dir "$1" "$2"'
    command = ["unshare", "-rm", "sh", "-c", script, BINARY, copy, tmp_path / "restored"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert start_daemon("--data-dir", tmp_path / "restored").ranges(made)["samples"] == 8

"""Writes and syncs that fail, through tests/shims/fail_io.c. `make test-faults` tries every one."""

import errno
import json
import mmap
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from control import MODEL, assert_sound, data, names_in
from harness import BINARY, Daemon, Response, as_bytes, wait_until
from workflow import Workflow

SHIM = BINARY.parent / "tests" / "shims" / "fail_io.so"
FOR_EVER = 2**62


class FaultyDaemon(Daemon):
    def __init__(self, folder):
        folder.mkdir()
        control = folder / "control"
        control.write_bytes(bytes(32))
        with control.open("r+b") as file:
            self.control = np.frombuffer(mmap.mmap(file.fileno(), 0), np.int64)
        env = {"LD_PRELOAD": SHIM, "FAIL_IO_CONTROL": control, "FAIL_IO_FOLDER": folder / "data"}
        super().__init__(folder, env={name: str(value) for name, value in env.items()})

    def __enter__(self):
        assert SHIM.exists(), "run this through make, which builds the shim"
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def request(self, method, path, body=None, *, data=None, headers=None):
        """Without curl, whose start-up would be most of a sweep's time."""
        payload = json.dumps(body) if body else data and as_bytes(data)
        with self.connect() as client:
            client.request(method, path, payload, headers or {})
            answer = client.getresponse()
            fields = {name.lower(): value for name, value in answer.getheaders()}
            return Response(answer.status, fields, answer.read())

    def fail(self, first, last, error):
        """Counts the calls from now on."""
        self.control[:] = (0, first, last, error)

    @property
    def calls(self):
        return int(self.control[0])

    def mend(self):
        self.control[2] = 0


def run_with_fault(folder, number, disk_fills):
    """One call fails and the daemon is killed before it can tidy up, or the disk stays full."""
    with FaultyDaemon(folder) as daemon:

        def on_trouble(problem):
            assert daemon.calls >= number
            assert problem["status"] == (507 if disk_fills else 500), problem
            daemon.mend()
            if not disk_fills:
                daemon.restart(kill=True)
            workflow.assert_promises_kept()

        workflow = Workflow(daemon, "key", on_trouble)
        workflow.on_poll = lambda: daemon.calls >= number and daemon.mend()
        daemon.fail(number, *((FOR_EVER, errno.ENOSPC) if disk_fills else (number, errno.EIO)))
        outcome = workflow.run_short()
        daemon.mend()
        daemon.restart(kill=True)
        workflow.assert_promises_kept()
        assert_sound(daemon.data_dir)
    shutil.rmtree(folder)
    return outcome


@pytest.mark.parametrize("disk_fills", [False, True], ids=["io_error", "full_disk"])
def test_a_failed_write_loses_nothing_acknowledged(tmp_path, disk_fills):
    with FaultyDaemon(tmp_path / "calm") as calm:
        calm.fail(0, 0, 0)
        expected = Workflow(calm, "key", pytest.fail).run_short()
        numbers = range(1, calm.calls + 1)
    assert len(numbers) > 100
    if os.environ.get("FAULTS") != "all":
        numbers = random.Random(disk_fills).sample(numbers, 3)

    def check(number):
        assert run_with_fault(tmp_path / str(number), number, disk_fills) == expected, number

    with ThreadPoolExecutor(6) as pool:  # a run spends most of its time waiting
        list(pool.map(check, numbers))
    print(f"\n{len(numbers)} failures tried")


def test_a_full_disk_is_a_507_until_there_is_room(tmp_path):
    with FaultyDaemon(tmp_path / "full") as daemon:
        calibration = daemon.calibrate(MODEL, data())
        before = daemon.get(f"/v1/calibrations/{calibration}").json
        daemon.fail(1, FOR_EVER, errno.ENOSPC)
        assert "room" in daemon.post("/v1/datasets", data=data(2)).problem(507, "disk_full")
        daemon.post("/v1/calibrations").problem(507, "disk_full")
        assert daemon.get(f"/v1/calibrations/{calibration}").json == before
        wait_until(lambda: not names_in(daemon, "uploads"), "the failed upload to go")
        daemon.mend()
        assert daemon.fit(calibration, data(2))["result"]["total_samples"] == 16

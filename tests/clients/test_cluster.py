"""The Ray driver, on a real cluster of two workers on this machine."""

import os
import signal
import subprocess
import sys
import time
from unittest import mock

import builders
import numpy as np
import onnx
import pytest
from harness import BINARY, PATIENCE_SECONDS, ROOT, wait_until

MODEL = builders.conv_net()
ROWS = builders.samples(MODEL, 60)["input"]
METHODS = ("minmax", "mean_minmax", "ema", "absmax", "percentile", "entropy", "mse", "sqnr")
# A loaded machine must not look like a dead node.
RAY_TIME_LIMITS = (
    "agent_register_timeout_ms",
    "gcs_rpc_server_reconnect_timeout_s",
    "health_check_timeout_ms",
    "worker_register_timeout_seconds",
)

pytestmark = pytest.mark.usefixtures("offline")


@pytest.fixture(scope="module")
def cluster(offline, tmp_path_factory):
    os.environ["HOME"] = str(tmp_path_factory.mktemp("home"))  # Ray keeps a token there
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    os.environ |= {f"RAY_{name}": "600000" for name in RAY_TIME_LIMITS}
    from ray.cluster_utils import Cluster  # reads the environment

    node = {"num_cpus": 2, "object_store_memory": 100 << 20, "include_dashboard": False}
    # Ray gives a node 30 seconds to start, and has no setting for it.
    with mock.patch("ray._private.node.time", wraps=time, monotonic=lambda: time.monotonic() / 20):
        nodes = Cluster(initialize_head=True, head_node_args=node)
    yield nodes
    nodes.shutdown()


@pytest.fixture
def start_driver(cluster, daemon, tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    for index, rows in enumerate(np.split(ROWS, 5)):
        np.save(tmp_path / f"{index}.npy", rows)

    def start(*flags, program=BINARY):
        command = [sys.executable, ROOT / "deploy/cluster/fit_on_ray.py", "model.onnx"]
        command += [f"{index}.npy" for index in range(5)]
        command += ["--url", daemon.url, "--address", cluster.address, "--calibd", program]
        command += ["--fit", '{"batch_size": 4}', *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=tmp_path, **pipes)

    return start


def finish(driver, status=0):
    calibration, log = driver.communicate(timeout=PATIENCE_SECONDS)
    assert driver.returncode == status, log
    return calibration.strip(), log


def assert_equals_one_machine(daemon, calibration):
    alone = daemon.calibrate(MODEL, ROWS, batch_size=4)
    for method in METHODS:
        spread, expected = (daemon.ranges(one, method=method) for one in (calibration, alone))
        assert spread["samples"] == 60
        assert spread["ranges"] == expected["ranges"], method


def test_ranges_equal_one_machines(daemon, start_driver):
    calibration, _ = finish(start_driver())
    assert_equals_one_machine(daemon, calibration)


def test_a_killed_worker_changes_nothing(daemon, start_driver, tmp_path):
    # The first task to start says which worker has it, and stays until that worker is gone.
    program = tmp_path / "calibd"
    program.write_text(
        f"""#!/bin/sh
        echo "$3" >> {tmp_path}/attempts
        if ln -s $PPID {tmp_path}/worker 2>/dev/null; then
            while kill -0 $PPID 2>/dev/null; do sleep 0.1; done
        fi
        exec {BINARY} "$@"
        """
    )
    program.chmod(0o755)
    driver = start_driver(program=program)
    wait_until(lambda: (tmp_path / "worker").is_symlink() or driver.poll() is not None, "a task")
    assert driver.poll() is None, driver.stderr.read()
    os.kill(int(os.readlink(tmp_path / "worker")), signal.SIGKILL)
    calibration, _ = finish(driver)
    assert len((tmp_path / "attempts").read_text().splitlines()) == 6
    assert_equals_one_machine(daemon, calibration)


def test_a_bad_shard_is_named_and_a_second_run_completes_the_first(daemon, start_driver, tmp_path):
    last = tmp_path / "4.npy"
    good = last.read_bytes()
    last.write_bytes(good[:200])
    calibration, log = finish(start_driver(), status=1)
    assert "4.npy: failed" in log
    assert daemon.ranges(calibration)["samples"] == 48

    last.write_bytes(good)
    _, log = finish(start_driver("--calibration", calibration))
    assert log.count("already counted") == 4
    assert_equals_one_machine(daemon, calibration)

"""Which daemon calibd.quantize() uses, and that a private one leaves nothing behind."""

import os
import signal
import socket
import subprocess
import sys

import pytest
from harness import BINARY, PATIENCE_SECONDS, ROOT, wait_until

PROGRAM = """
import sys, builders, calibd
calibd._client.DEFAULT_URL = sys.argv[1]
model = builders.dense_net()
for result in [calibd.quantize(model, builders.samples(model)) for _ in range(2)]:
    assert calibd.evaluate(result, builders.samples(model))["sqnr_db"] > 20
print(result.job, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def nobody():
    """An address of our own, at which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def start(default_url, folder, **variables):
    environment = {
        "PATH": str(BINARY.parent),
        "PYTHONPATH": f"{ROOT}/api/python:{ROOT}/tests/e2e",
        "TMPDIR": str(folder),
        "CALIBD_URL": "",
    }
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM, default_url],
        env=os.environ | environment | variables,
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )


@pytest.mark.parametrize("killed", [False, True])
def test_one_private_daemon_lives_as_long_as_python(nobody, tmp_path, killed):
    with start(nobody, tmp_path) as python:
        assert python.stdout.readline().startswith("job_"), python.stderr.read()
        assert len(list(tmp_path.glob("calibd-*"))) == 1
        if killed:
            python.kill()
            wait_until(lambda: not list(tmp_path.glob("calibd-*")), "the folder to go")
    assert python.returncode == (-signal.SIGKILL if killed else 0)
    assert not list(tmp_path.glob("calibd-*"))


@pytest.mark.parametrize("named", [False, True])
def test_a_running_daemon_is_used_only_when_it_is_named(daemon, tmp_path, named):
    python = start(daemon.url, tmp_path, CALIBD_URL=daemon.url * named)
    job, errors = python.communicate(timeout=PATIENCE_SECONDS)
    assert job.startswith("job_"), errors
    daemon.get(f"/v1/jobs/{job.strip()}").expect(200 if named else 404)


@pytest.mark.parametrize("lacking", ["daemon", "program", "runtime"])
def test_what_is_lacking_is_named(nobody, tmp_path, lacking):
    variables, cause = {
        "daemon": ({"CALIBD_URL": nobody}, f"unreachable: {nobody}"),
        "program": ({"PATH": str(tmp_path)}, "start `calibd serve`"),
        "runtime": ({"CALIBD_RUNTIME": "missing.so"}, "missing.so"),
    }[lacking]
    job, errors = start(nobody, tmp_path, **variables).communicate(timeout=PATIENCE_SECONDS)
    assert not job and cause in errors

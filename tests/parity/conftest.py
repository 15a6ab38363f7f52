"""Run through `make test-parity`, which puts tests/e2e on the path."""

import os

import pytest
from harness import Daemon

os.environ.setdefault("NNCF_CI", "1")  # turns off its telemetry
os.environ.setdefault("CI", "true")  # and OpenVINO's


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    running = Daemon(tmp_path_factory.mktemp("parity")).start()
    yield running
    running.kill()

"""The end-to-end tests' fixtures, and those that tests of heavy clients add."""

import runpy
import socket

import calibd
import pytest
from harness import ROOT

_shared = runpy.run_path(str(ROOT / "tests/e2e/conftest.py"))
daemon, start_daemon = _shared["daemon"], _shared["start_daemon"]


@pytest.fixture
def client(daemon):
    return calibd.Client(daemon.url, progress=False)


@pytest.fixture(scope="session")
def offline():
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "run this under tests/clients/offline.sh, as its make target does"

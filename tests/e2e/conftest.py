"""Fixtures for the end-to-end tests. CALIBD_BINARY names the program under test."""

import pytest

pytest.register_assert_rewrite("harness")

from harness import Daemon  # noqa: E402


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """A daemon shared by all tests. Do not restart it or count on its lists being empty."""
    shared = Daemon(tmp_path_factory.mktemp("shared")).start()
    yield shared
    assert shared.stop() == 0, shared.log_path.read_text()[-4000:]


@pytest.fixture
def start_daemon(tmp_path_factory):
    """start_daemon(*flags, env=None) gives a private daemon, ended with the test."""
    started = []

    def start(*flags, env=None):
        started.append(Daemon(tmp_path_factory.mktemp("private"), *flags, env=env))
        return started[-1].start()

    yield start
    for private in started:
        private.kill()

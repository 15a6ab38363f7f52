"""Tokens, TLS, foreign pages, and the confinement of workers."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from control import MODEL, metric
from harness import BINARY, run_calibd, wait_until


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_tokens_name_their_holders_and_stay_secret(start_daemon, tmp_path):
    (tmp_path / "tokens").write_bytes(b"# staff\r\nann: first-secret\r\n")
    daemon = start_daemon(
        *("--token-file", tmp_path / "tokens", "--log-level", "debug"),
        env={"CALIBD_TOKENS": "ci:second-secret"},
    )
    wrong = ["first-secre", "first-secrets", "ann", ""]
    for headers in [{}, {"Authorization": "Basic first-secret"}, *map(bearer, wrong)]:
        for path in ("/v1/models", "/metrics", "/v1/nothing"):
            response = daemon.get(path, headers=headers)
            assert response.problem(401) and "Bearer" in response.headers["www-authenticate"]
    daemon.get("/healthz").expect(200)
    daemon.get("/readyz").expect(200)

    key = {"Idempotency-Key": "shared"}
    made = [
        daemon.post("/v1/calibrations", headers=bearer(token) | key).expect(201).json
        for token in ("first-secret", "second-secret")
    ]
    assert [each["created_by"] for each in made] == ["ann", "ci"]
    listed = daemon.get("/v1/calibrations?created_by=ci", headers=bearer("first-secret"))
    assert listed.json["items"] == made[1:]

    daemon.post("/v1/models", data=MODEL, headers=bearer("first-secret")).expect(201)
    [worker] = daemon.worker_pids()
    leaks = Path(f"/proc/{worker}/environ").read_bytes().count(b"second-secret")
    assert leaks == 0
    assert "-secre" not in daemon.log_path.read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--listen", "0.0.0.0:0"], "--allow-anonymous"),
        (["--listen", "[::]:0"], "--allow-anonymous"),
        (["--listen", "8417"], "HOST:PORT"),
        (["--token-file", "/dev/null"], "/dev/null"),
        (["--tls-cert", "cert.pem"], "--tls-key"),
        (["--wokers", "2"], "--workers"),
        (["--workers", "0"], "at least 1"),
        (["--max-upload", "lots"], "500M"),
        (["--data-dir"], "needs a value"),
    ],
)
def test_unsafe_or_mistaken_flags_are_refused_before_anything_is_made(tmp_path, flags, words):
    refused = run_calibd("serve", *flags, cwd=tmp_path)
    assert refused.returncode == 2 and words in refused.stderr
    assert not any(tmp_path.iterdir())


as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@contextlib.contextmanager
def connection_of(user, daemon, host):
    """A socket belongs to the user that made it."""
    os.seteuid(user)
    try:
        made = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    finally:
        os.seteuid(0)
    with made:
        made.connect((host, int(daemon.url.rsplit(":", 1)[1])))
        client = http.client.HTTPConnection("localhost")
        client.sock = made
        yield client


def status_for(user, daemon, host, request, headers=None):
    with connection_of(user, daemon, host) as client:
        client.request(*request.split(), headers=headers or {})
        return client.getresponse().status


@as_root
@pytest.mark.parametrize(
    ("listen", "host"),
    [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("[::1]", "::1")],
)
def test_a_daemon_without_tokens_serves_no_other_user(start_daemon, listen, host):
    if ":" in host:
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this machine has no IPv6")
    daemon = start_daemon("--listen", f"{listen}:0")
    made = f"/v1/calibrations/{daemon.create_calibration()}"
    for request in (f"GET {made}", f"DELETE {made}", "GET /metrics"):
        assert status_for(1234, daemon, host, request) == 403
    for request in ("GET /healthz", "GET /readyz"):
        assert status_for(1234, daemon, host, request) == 200
    assert status_for(0, daemon, host, f"GET {made}") == 200


@as_root
def test_a_closed_socket_does_not_pass_for_one_of_root(start_daemon):
    daemon = start_daemon()
    made = f"/v1/calibrations/{daemon.create_calibration()}"
    daemon.process.send_signal(signal.SIGSTOP)
    with connection_of(1234, daemon, "127.0.0.1") as client:
        client.request("DELETE", made)
    daemon.process.send_signal(signal.SIGCONT)
    [line] = wait_until(lambda: [x for x in daemon.log() if x.get("method") == "DELETE"], "the log")
    assert line["code"] == "foreign_user"
    daemon.get(made).expect(200)


@as_root
def test_other_users_come_in_with_a_token_or_when_anyone_may(start_daemon):
    asked = ("127.0.0.1", "GET /v1/models")
    assert status_for(1234, start_daemon("--allow-anonymous"), *asked) == 200
    shared = start_daemon(env={"CALIBD_TOKENS": "ann:secret"})
    assert status_for(1234, shared, *asked, bearer("secret")) == 200


def test_a_foreign_page_cannot_drive_the_daemon(start_daemon):
    daemon = start_daemon(env={"CALIBD_ALLOW_HOSTS": "other.example,quant.example"})
    foreign = [
        {"Origin": "https://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": daemon.url + ".evil.example"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "evil.example", "Origin": "http://evil.example"},
        {"Host": "localhost.evil.example"},
        {"Host": "127.0.0.1.evil.example:80"},
    ]
    for headers in foreign:
        response = daemon.post("/v1/calibrations", {}, headers=headers)
        response.problem(403, "foreign_host" if "Host" in headers else "foreign_origin")
    assert daemon.get("/v1/calibrations").json["items"] == []
    own = [
        {"Origin": daemon.url, "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost:9000", "Origin": "http://localhost:9000"},
        {"Host": "[::1]:8417"},
        {"Host": "Quant.example"},
        {"Origin": "https://quant.example"},
    ]
    for headers in own:
        daemon.post("/v1/calibrations", {}, headers=headers).expect(201)


def test_tls(start_daemon, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run(command.split() + files, check=True, capture_output=True)
    daemon = start_daemon("--tls-cert", cert, "--tls-key", key)
    with pytest.raises(ConnectionError, match="certificate"):
        daemon.get("/healthz")
    daemon.curl_flags = ["--cacert", cert]
    padded = type(MODEL)(doc_string="x" * 3_000_000)
    padded.MergeFrom(MODEL)
    assert daemon.get(f"/v1/models/{daemon.upload_model(padded)}/nodes").json["items"]
    daemon.url = daemon.url.replace("https:", "http:")
    with pytest.raises(ConnectionError):
        daemon.get("/healthz")
    with pytest.raises(RuntimeError, match="matching pair"):
        start_daemon("--tls-cert", key, "--tls-key", cert)


def test_workers_drop_their_privileges(daemon):
    daemon.upload_model(MODEL)
    daemon.post("/v1/models", data=b"needs a worker").problem(422)
    for worker in daemon.worker_pids():
        lines = Path(f"/proc/{worker}/status").read_text().splitlines()
        status = {line.split(":")[0]: line.split()[-1] for line in lines}
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        assert int(status["CapPrm"], 16) in (0, 2)  # at most CAP_DAC_OVERRIDE


def test_a_sandbox_that_is_not_whole_is_logged_and_counted(start_daemon):
    shim = BINARY.parent / "tests" / "shims" / "no_landlock.so"
    assert shim.exists(), "run this through make, which builds the shim"
    daemon = start_daemon(env={"LD_PRELOAD": str(shim)})
    daemon.upload_model(MODEL)
    [line] = (line for line in daemon.log() if line["event"] == "sandbox_incomplete")
    assert (line["level"], line["missing"]) == ("warning", {"landlock": "Function not implemented"})
    assert metric(daemon, "sandbox_failures_total") == 1

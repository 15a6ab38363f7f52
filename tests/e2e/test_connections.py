"""Clients that are slow, or that use HTTP's rarer corners."""

import http.client
import json
import signal
import socket
import time
from urllib.parse import urlsplit

import pytest
from builders import dense_net
from control import MODEL, calibration, data, metric, resume, signal_workers, stalled_fit
from harness import PATIENCE_SECONDS, npz, wait_until


def connect(daemon, receive_bytes=None):
    address, client = urlsplit(daemon.url), socket.socket()
    if receive_bytes:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_bytes)
    client.settimeout(PATIENCE_SECONDS)
    client.connect((address.hostname, address.port))
    return client


def head(request, *lines):
    return "\r\n".join([f"{request} HTTP/1.1", "Host: localhost", *lines, "", ""]).encode()


def with_length(request, body):
    return head(request, f"Content-Length: {len(body)}") + body


def in_chunks(request, body):
    return head(request, "Transfer-Encoding: chunked") + b"%x\r\n%s\r\n0\r\n\r\n" % (
        len(body),
        body,
    )


@pytest.mark.parametrize(
    ("message", "field"),
    [
        (head("GET /healthz"), "status"),
        (head("GET /v1/models"), "items"),
        (with_length("POST /v1/calibrations", b"{}"), "revision"),
        (with_length("POST /v1/datasets", npz(data(count=100_000))), "sha256"),
        (in_chunks("POST /v1/datasets", npz(data(count=100_001))), "sha256"),
    ],
    ids=["at_once", "from_the_store", "json", "upload", "chunked"],
)
def test_a_client_that_has_closed_its_sending_side_is_answered(start_daemon, message, field):
    daemon = start_daemon("--idle-timeout", "1d")
    for _ in range(5):
        with connect(daemon) as client:
            client.sendall(message)
            client.shutdown(socket.SHUT_WR)
            answer = client.makefile("rb").read()
        assert answer.startswith(b"HTTP/1.1 20")
        assert field in json.loads(answer.split(b"\r\n\r\n", 1)[1])


def send(daemon, message):
    client = connect(daemon)
    client.sendall(message)
    return client


def answer_to(client):
    with client, http.client.HTTPResponse(client) as answer:
        answer.begin()
        return json.loads(answer.read())


def wait_for_connections(daemon, count):
    wait_until(lambda: metric(daemon, "http_connections") == count + 1, f"{count} connections")


def test_a_wait_ends_when_its_client_hangs_up_but_not_when_it_stops_sending(start_daemon):
    daemon = start_daemon()
    waiting = head(f"GET /v1/jobs/{stalled_fit(daemon, daemon.calibrate(MODEL), data())}?wait=600")
    patient, *leaving = (send(daemon, waiting) for _ in range(20))
    wait_for_connections(daemon, 20)
    patient.shutdown(socket.SHUT_WR)
    for client in leaving:
        client.close()
    wait_for_connections(daemon, 1)
    resume(daemon)
    assert answer_to(patient)["state"] == "succeeded"


def test_half_closed_waits_cannot_take_all_connections(start_daemon):
    """This is how clients look that have hung up behind a proxy."""
    daemon = start_daemon("--max-connections", "8")
    waiting = head(f"GET /v1/jobs/{stalled_fit(daemon, daemon.calibrate(MODEL), data())}?wait=600")
    clients = [send(daemon, waiting) for _ in range(5)]
    wait_for_connections(daemon, 5)
    clients[-1].shutdown(socket.SHUT_WR)
    assert answer_to(clients.pop())["state"] == "running"
    for client in clients:
        client.close()


def test_requests_whose_clients_have_gone_are_not_run(start_daemon):
    daemon = start_daemon("--head-start", "1d", "--log-level", "debug")
    asking = with_length(
        f"POST /v1/calibrations/{daemon.calibrate(MODEL, data())}/compute_ranges", b"{}"
    )
    signal_workers(daemon, signal.SIGSTOP)

    def started():
        return sum(line.get("task") == "ranges" for line in daemon.log())

    running = send(daemon, asking)
    wait_until(started, "the first task")
    *queued, patient = (send(daemon, asking) for _ in range(10))
    wait_for_connections(daemon, 11)
    patient.shutdown(socket.SHUT_WR)
    for client in queued:
        client.close()
    wait_for_connections(daemon, 2)
    running.close()  # which ends the stopped worker
    assert answer_to(patient)["samples"] == 8 and started() == 2


def test_a_steady_slow_download_is_not_cut_off(start_daemon):
    daemon = start_daemon("--idle-timeout", "2")
    made = daemon.calibrate(dense_net(sizes=(2048, 4096)))
    whole = daemon.quantize(made, activations="float", weights="int8", check=False)
    assert len(whole.model) > 8_000_000  # more than the kernel would buffer
    with connect(daemon, 16384) as client:
        client.sendall(head(f"GET /v1/jobs/{whole.job['id']}/model"))
        answer = http.client.HTTPResponse(client)
        answer.begin()
        pieces = []
        for _ in range(80):
            pieces.append(answer.read(8192))
            time.sleep(0.05)
        assert b"".join(pieces) + answer.read() == whole.model


def test_if_match_keeps_a_change_from_being_made(daemon):
    made = daemon.create_calibration(name="kept")
    url = f"/v1/calibrations/{made}"
    for method, body in (("GET", None), ("PATCH", {"name": "lost"}), ("DELETE", None)):
        response = daemon.request(method, url, body, headers={"If-Match": '"tag"'})
        response.problem(412, "precondition_failed")
    assert calibration(daemon, made)["name"] == "kept"
    daemon.delete(url, headers={"If-Match": "*"}).expect(204)

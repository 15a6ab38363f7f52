"""Each limit, just under and just over, on daemons whose workers are capped in memory and time."""

import io
import json
import signal
import socket
import zipfile
from urllib.parse import urlsplit

import numpy as np
import pytest
from builders import Graph, archive
from control import MODEL, data, job, metric, names_in, resume, signal_workers, stalled_fit
from harness import PATIENCE_SECONDS, npy, wait_until
from PIL import Image

CHUNKED = {"Transfer-Encoding": "chunked"}


@pytest.fixture
def limited(start_daemon):
    caps = ("--worker-memory", "200M", "--task-timeout", "2m", "--job-timeout", "2m")
    return lambda *flags: start_daemon(*caps, *flags)


def ask(client, method, path, body=None):
    client.request(method, path, body)
    response = client.getresponse()
    return response.status, json.loads(response.read())


def test_upload_size(limited):
    content = npy(data(count=40000)["input"])
    daemon = limited("--max-upload", len(content))
    for headers in ({}, CHUNKED):
        daemon.post("/v1/datasets", data=content, headers=headers).expect()
        over = daemon.post("/v1/datasets", data=content + b" ", headers=headers)
        assert "--max-upload" in over.problem(413, "upload_too_large")
    daemon.post("/v1/quantize", form=[("data", content)], headers=CHUNKED).problem(413)

    received = metric(daemon, "upload_bytes_total")
    with daemon.connect() as client:  # a client that sends it all before it reads
        assert ask(client, "POST", "/v1/datasets", content * 10)[0] == 413
    with daemon.connect() as client:  # and one that sends nothing until it is answered
        client.request("POST", "/v1/datasets", headers={"Content-Length": 2**50})
        assert client.getresponse().status == 413
    assert metric(daemon, "upload_bytes_total") == received


def test_json_size_and_nesting(limited):
    daemon = limited("--max-json", "1K", "--max-json-depth", "4")
    for headers in ({}, CHUNKED):
        daemon.post("/v1/calibrations", data=b"{}".ljust(1024), headers=headers).expect(201)
        over = daemon.post("/v1/calibrations", data=b"{}".ljust(1025), headers=headers)
        over.problem(413, "json_too_large")
    daemon.post("/v1/quantize", form=[("recipe", "{}".ljust(1025))]).problem(413, "json_too_large")
    daemon.post("/v1/calibrations", {"name": [[[]]]}).problem(422, "invalid_field")
    daemon.post("/v1/calibrations", {"name": [[[[]]]]}).problem(413, "json_too_deep")
    daemon.post("/v1/datasets", {"x": [[[1]]]}).expect(201)
    daemon.post("/v1/datasets", {"x": [[[[1]]]]}).problem(413)


def test_expanded_archive_size(limited):
    def zipped(count):
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as bundle:
            bundle.writestr("x.npy", npy(np.zeros((count, 1), np.uint8)))
        return stream.getvalue()

    daemon = limited("--max-expanded", len(npy(np.zeros((100_000, 1), np.uint8))))
    daemon.post("/v1/datasets", data=zipped(100_000)).expect(201)
    daemon.post("/v1/datasets", data=zipped(100_001)).problem(413)


def test_image_pixels(limited):
    daemon = limited("--max-image-pixels", "100")
    g = Graph()
    model = g.model({g.conv(g.input("x", ["N", 3, "H", "W"]), 3, 2, out="y"): None})

    def quantize(width):
        stream = io.BytesIO()
        Image.new("RGB", (width, 1), "red").save(stream, "PNG")
        form = [("model", model), ("data", archive({"a.png": stream.getvalue()}))]
        return daemon.post("/v1/quantize", form=[*form, ("fit", '{"preprocess": {"scale": 1}}')])

    daemon.succeed(quantize(100))
    assert daemon.failure(quantize(101))["status"] == 413


def test_protobuf_nesting(limited):
    # Model, graph, input, type, tensor type, shape and dimension make seven levels.
    limited("--max-protobuf-depth", "7").upload_model(MODEL)
    limited("--max-protobuf-depth", "6").post("/v1/models", data=MODEL).problem(413)


def test_queue_length(limited):
    daemon = limited("--max-queue", "2")
    made = daemon.calibrate(MODEL)
    stalled_fit(daemon, made, data())
    last = daemon.start_fit(made, data()).expect(202)
    for over in (daemon.start_fit(made, data()), daemon.start_quantize(made)):
        assert over.problem(429, "queue_full") and int(over.headers["retry-after"]) > 0
    resume(daemon)
    daemon.succeed(last)
    daemon.fit(made, data())


def test_connections(limited):
    daemon = limited("--max-connections", "2")
    with daemon.connect() as first, daemon.connect() as second:
        assert [ask(client, "GET", "/healthz")[0] for client in (first, second)] == [200, 200]
        assert daemon.get("/healthz").expect(200).headers["connection"] == "close"
        over = daemon.get("/v1/models")
        assert over.problem(429, "too_many_connections") and over.headers["retry-after"]
        assert ask(first, "GET", "/readyz")[0] == 200
    wait_until(lambda: daemon.get("/v1/models").status == 200, "room for a connection")


def test_idle_time_ends_silent_connections_but_not_waiting_ones(limited):
    daemon = limited("--idle-timeout", "1")
    started = stalled_fit(daemon, daemon.calibrate(MODEL), data())
    address = urlsplit(daemon.url)
    with socket.create_connection((address.hostname, address.port), PATIENCE_SECONDS) as silent:
        silent.sendall(b"POST /v1/models HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nx")
        assert daemon.get(f"/v1/jobs/{started}?wait=1.5").expect(200).json["state"] == "running"
        assert silent.recv(1) == b""


def hungry_model(seed=0):
    """Its input `size` says how many floats a run allocates."""
    g = Graph()
    x, size = g.input("input", ["N", 16]), g.input("size", ["N", 1], np.int64)
    filler = g.op("ReduceSum", g.op("Expand", g.op("ReduceMax", x), g.op("Reshape", size, [1])))
    return g.model({g.op("Add", g.dense(x, 16, 4 + seed), filler, out="y"): ["N", 4 + seed]})


def needing(megabytes, count):
    return data(1, count) | {"size": np.full((count, 1), megabytes << 18)}


def test_worker_memory(limited):
    daemon = limited("--workers", "1")
    made = daemon.calibrate(hungry_model(), needing(1, 1))
    daemon.fit(made, needing(150, 4))
    error = daemon.failure(daemon.start_fit(made, needing(210, 1000)))
    assert error["code"] == "memory_limit" and "--worker-memory" in error["detail"]
    assert "batch_size" in error["detail"] and daemon.ranges(made)["samples"] == 5


def test_advice_on_memory_suits_the_task(limited):
    daemon = limited("--worker-memory", "1K")
    slow_to_read = json.dumps({"x": [[0.5] * 100] * 20000}).encode()
    detail = daemon.post("/v1/datasets", data=slow_to_read).problem(413, "memory_limit")
    assert "smaller files" in detail and "batch_size" not in detail


def test_a_job_does_not_inherit_the_memory_of_an_earlier_fit(limited):
    daemon = limited("--workers", "1", "--log-level", "debug")
    small = daemon.calibrate(MODEL, data())
    daemon.calibrate(hungry_model(), needing(150, 1))
    daemon.quantize(small)
    workers = {
        line["task"]: line["pid"] for line in daemon.log() if line["event"] == "task_started"
    }
    assert workers["quantize"] != workers["fit"]


def test_jobs_that_do_not_fit_in_memory_together_take_turns(start_daemon):
    daemon = start_daemon("--total-memory", "200M", "--head-start", "0", "--workers", "1")
    first, second, third = (daemon.calibrate(hungry_model(seed)) for seed in range(3))
    small, endless = daemon.calibrate(MODEL), daemon.upload_dataset(needing(120, 100_000))
    oldest = daemon.start_fit(first, endless).json["id"]
    wait_until(lambda: job(daemon, oldest)["progress"]["done"], "the first job to have its memory")
    waiting = [daemon.start_fit(made, endless).json["id"] for made in (second, third)]

    def stages():
        return {job(daemon, each)["progress"]["stage"] for each in waiting}

    wait_until(lambda: stages() == {"waiting for memory"}, "the others to give way")
    daemon.post(f"/v1/jobs/{waiting.pop()}/cancel").expect(200)
    daemon.fit(small, data())
    assert job(daemon, oldest)["state"] == "running"
    daemon.post(f"/v1/jobs/{oldest}/cancel").expect(200)
    wait_until(lambda: job(daemon, waiting[0])["progress"]["done"], "the second job's turn")
    assert metric(daemon, "worker_deaths_total") == 0


def test_worker_time(limited):
    daemon = limited()
    made = daemon.calibrate(MODEL)
    held_up = stalled_fit(daemon, made, data())
    assert daemon.get(f"/v1/jobs/{held_up}?wait=0.3").json["state"] == "running"
    resume(daemon)
    daemon.succeed(held_up)

    daemon.flags += ["--job-timeout", "0.3"]
    daemon.restart()
    error = daemon.wait(stalled_fit(daemon, made, data(2)))["error"]
    assert error["code"] == "time_limit" and "--job-timeout" in error["detail"]

    daemon.flags += ["--job-timeout", "2m", "--task-timeout", "0.3"]
    daemon.restart().fit(made, job(daemon, held_up)["result"]["dataset"])
    signal_workers(daemon, signal.SIGSTOP)
    over = daemon.post(f"/v1/calibrations/{made}/compute_ranges")
    assert "--task-timeout" in over.problem(413, "time_limit")


def test_abandoned_uploads_go_without_waiting_for_the_idle_time(limited):
    # Once a client has closed its socket, nothing says whose it was.
    daemon = limited("--idle-timeout", "1d", "--allow-anonymous")
    for _ in range(5):
        with daemon.connect() as client:
            client.request("POST", "/v1/models", bytes(1_500_000), {"Content-Length": 3_000_000})
    wait_until(lambda: metric(daemon, "upload_bytes_total") == 7_500_000, "the bytes")
    wait_until(lambda: metric(daemon, "http_connections") == 1, "the connections to close")
    wait_until(lambda: not names_in(daemon, "uploads"), "the files to go")

"""Starts the real daemon on loopback and talks to it with the curl binary."""

import contextlib
import http.client
import io
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("CALIBD_BINARY", ROOT / "build" / "calibd")).resolve()
PATIENCE_SECONDS = 600
ENDED = ("succeeded", "failed", "cancelled")


@dataclass
class Response:
    status: int
    headers: dict  # names in lower case
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def text(self):
        return self.body.decode()

    def expect(self, *statuses):
        """Asserts one of the statuses (any 2xx by default) and returns the response."""
        wanted = self.status in statuses if statuses else 200 <= self.status < 300
        assert wanted, f"HTTP {self.status}: {self.body[:2000]!r}"
        return self

    def problem(self, status=None, code=None):
        """Asserts a problem document (any 4xx by default) and returns its detail."""
        self.expect(*([status] if status else range(400, 500)))
        assert self.headers["content-type"] == "application/problem+json"
        assert code in (None, self.json["code"]), self.json
        return self.json["detail"]


@dataclass
class Quantized:
    model: bytes
    report: dict
    job: dict


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def npz(arrays):
    stream = io.BytesIO()
    np.savez(stream, **arrays)
    return stream.getvalue()


def as_bytes(content):
    """The file for a path, bytes, an ONNX model, an array or a dict of arrays."""
    if isinstance(content, Path):
        return content.read_bytes()
    if isinstance(content, np.ndarray):
        return npy(content)
    if isinstance(content, dict):
        return npz(content)
    return content if isinstance(content, bytes) else content.SerializeToString()


def wait_until(condition, what):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def run_calibd(*arguments, **options):
    """Runs a subcommand to its end and returns the CompletedProcess, with text output."""
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(
        command,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
        check=False,
        **options,
    )


def _parse_head(head):
    last = head.strip().split("\r\n\r\n")[-1].split("\r\n")
    fields = (line.split(":", 1) for line in last[1:])
    return int(last[0].split()[1]), {name.lower(): value.strip() for name, value in fields}


class Daemon:
    """One `calibd serve` process. `folder` holds its data folder and its log."""

    binary = BINARY

    def __init__(self, folder, *flags, env=None):
        self.folder = Path(folder)
        self.data_dir = self.folder / "data"
        self.log_path = self.folder / "log.jsonl"
        self.flags = [str(flag) for flag in flags]
        self.env = dict(env or {})
        self.curl_flags = []  # added to every request
        self.process = None
        self.url = None

    # The process

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        command = [
            self.binary,
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--data-dir",
            self.data_dir,
        ]
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                command + self.flags,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | self.env,
            )
        with self.process.stdout as output:
            ready, _, _ = select.select([output], [], [], PATIENCE_SECONDS)
            line = output.readline().decode() if ready else ""
        if not line.startswith("calibd listening on "):
            self.kill()
            raise RuntimeError(f"the daemon did not start: {self.log_path.read_text()[-2000:]}")
        self.url = line.split()[-1]
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status, or None if it was not running."""
        process, self.process = self.process, None
        if process is None:
            return None
        process.send_signal(how)
        return process.wait(PATIENCE_SECONDS)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, kill=False):
        """Starts again on the same data folder. The port changes."""
        self.stop(signal.SIGKILL if kill else signal.SIGTERM)
        return self.start()

    def stop_and_read_folder(self):
        """Every stored byte. A running daemon clears a job's scratch after the job has ended."""
        self.stop()
        return b"".join(path.read_bytes() for path in self.data_dir.rglob("*") if path.is_file())

    def worker_pids(self):
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return [int(word) for path in lists for word in path.read_text().split()]

    def written_bytes(self):
        """What the daemon and its living workers have written, to files and to sockets."""
        counts = (
            Path(f"/proc/{pid}/io").read_text() for pid in (self.process.pid, *self.worker_pids())
        )
        return sum(int(text.split("wchar:")[1].split()[0]) for text in counts)

    def scratch_bytes(self):
        """The size of what lies in the scratch folder now, with the files that have no name."""
        sizes, scratch = {}, self.data_dir / "scratch"
        with contextlib.suppress(OSError):
            links = [
                link for pid in self.worker_pids() for link in Path(f"/proc/{pid}/fd").iterdir()
            ]
            opened = [link for link in links if scratch in link.readlink().parents]
            for path in [*opened, *scratch.glob("*/*")]:
                sizes[path.stat().st_ino] = path.stat().st_size
        return sum(sizes.values())

    def peak_scratch_bytes(self, work):
        """Calls work(), and returns the most scratch that it was seen to use."""
        peak = 0
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(work)
            while not running.done():
                peak = max(peak, self.scratch_bytes())
                time.sleep(0.002)
            running.result()
        return peak

    def log(self):
        """The JSON lines logged so far."""
        lines = self.log_path.read_text().splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    # Requests

    def request(self, method, path, body=None, *, data=None, form=(), headers=None, flags=()):
        """Sends `body` as JSON, `data` as a file (see as_bytes), or `form` as multipart.

        `form` is a list of (name, value), where a string is a field and the rest are files.
        Raises ConnectionError when there is no answer.
        """
        with tempfile.TemporaryDirectory() as scratch:
            head = Path(scratch, "head")
            command = [
                "curl",
                "-sS",
                "--noproxy",
                "*",
                "--globoff",
                "--path-as-is",
                "-D",
                head,
            ]
            command += ["--head"] if method == "HEAD" else ["-X", method]
            command += ["--max-time", str(PATIENCE_SECONDS), *self.curl_flags, *flags]
            for name, value in (headers or {}).items():
                command += ["-H", f"{name}: {value}"]
            for index, (name, value) in enumerate(form):
                if isinstance(value, str):
                    command += ["--form-string", f"{name}={value}"]
                else:
                    part = Path(scratch, f"part{index}")
                    part.write_bytes(as_bytes(value))
                    command += ["-F", f"{name}=@{part}"]
            payload = json.dumps(body).encode() if body is not None else None
            if isinstance(data, Path):
                command += ["-T", data]
            elif data is not None or payload is not None:
                payload = payload if data is None else as_bytes(data)
                command += ["--data-binary", "@-"]
            done = subprocess.run(
                [*command, self.url + path],
                input=payload or b"",
                capture_output=True,
                check=False,
            )
            if done.returncode != 0:
                raise ConnectionError(done.stderr.decode())
            status, fields = _parse_head(head.read_bytes().decode("latin-1"))
        return Response(status, fields, b"" if method == "HEAD" else done.stdout)

    def connect(self):
        """A connection to use in a `with`, for what curl cannot do."""
        address = self.url.removeprefix("http://")
        return contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS))

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def patch(self, path, body=None, **options):
        return self.request("PATCH", path, body, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, **options)

    # Steps of the workflow. Each asserts that it worked.

    def upload_model(self, model):
        return self.post("/v1/models", data=model).expect(200, 201).json["id"]

    def upload_dataset(self, data):
        """Takes an array, a dict of arrays, a file's bytes or a Path."""
        return self.post("/v1/datasets", data=data).expect(200, 201).json["id"]

    def create_calibration(self, model_id=None, **fields):
        body = fields | ({"model": model_id} if model_id else {})
        return self.post("/v1/calibrations", body).expect(201).json["id"]

    def wait(self, job):
        """Takes a 202 response, a job or its id; returns the job once it ends, in any state."""
        job = job.expect(202).json if isinstance(job, Response) else job
        job_id = job if isinstance(job, str) else job["id"]
        while True:
            job = self.get(f"/v1/jobs/{job_id}?wait=60").expect(200).json
            if job["state"] in ENDED:
                return job

    def succeed(self, job):
        job = self.wait(job)
        assert job["state"] == "succeeded", job["error"]
        return job

    def failure(self, response):
        """The problem of a request that must fail, either at once or as a job."""
        if response.status != 202:
            response.problem()
            return response.json
        job = self.wait(response)
        assert job["state"] == "failed", job
        return job["error"]

    def start_fit(self, calibration, data, **options):
        """`data` is a data set's id, or anything that upload_dataset takes."""
        dataset = data if isinstance(data, str) else self.upload_dataset(data)
        path = f"/v1/calibrations/{calibration}/partial_fit"
        return self.post(path, {"dataset": dataset, **options})

    def fit(self, calibration, data, **options):
        return self.succeed(self.start_fit(calibration, data, **options))

    def calibrate(self, model, data=None, **options):
        """Uploads a model, makes a calibration, fits the data if given, and returns its id."""
        calibration = self.create_calibration(self.upload_model(model))
        if data is not None:
            self.fit(calibration, data, **options)
        return calibration

    def ranges(self, calibration, **recipe):
        """The whole answer of compute_ranges: samples, revision, ranges and qparams."""
        return self.post(f"/v1/calibrations/{calibration}/compute_ranges", recipe).expect(200).json

    def start_quantize(self, calibration, **recipe):
        return self.post(f"/v1/calibrations/{calibration}/quantize", recipe)

    def download(self, job):
        """Waits for a quantize job to succeed and fetches its model and report."""
        job = self.succeed(job)
        model = self.get(f"/v1/jobs/{job['id']}/model").expect(200).body
        return Quantized(model, self.get(f"/v1/jobs/{job['id']}/report").expect(200).json, job)

    def quantize(self, calibration, **recipe):
        return self.download(self.start_quantize(calibration, **recipe))

    def evaluate(self, **fields):
        """Runs POST /v1/evaluations and returns the job's result."""
        return self.succeed(self.post("/v1/evaluations", fields))["result"]


class ConnectedDaemon(Daemon):
    """Keeps one connection open, for work in which starting curl would outlast the requests."""

    connection = None

    def stop(self, how=signal.SIGTERM):
        if self.connection:
            self.connection.close()
            self.connection = None
        return super().stop(how)

    def request(self, method, path, body=None, *, data=None):
        if not self.connection:
            host = self.url.removeprefix("http://")
            self.connection = http.client.HTTPConnection(host, blocksize=1 << 20)
        if isinstance(data, Path):
            with data.open("rb") as file:
                self.connection.request(method, path, file, {"Content-Length": data.stat().st_size})
        elif data is not None:
            self.connection.request(method, path, as_bytes(data))
        else:
            self.connection.request(method, path, None if body is None else json.dumps(body))
        answer = self.connection.getresponse()
        headers = {name.lower(): value for name, value in answer.getheaders()}
        return Response(answer.status, headers, answer.read())

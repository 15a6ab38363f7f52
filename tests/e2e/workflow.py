"""A client that goes through every kind of change and retries as the manual tells it to."""

import hashlib
import itertools
import time

from control import MODEL, data
from harness import ENDED, PATIENCE_SECONDS

RECIPE = {"method": "percentile", "check": False}


class Workflow:
    """`on_trouble(problem)` is told of each failure, or of None when there was no answer.

    `on_send()` is told of each new request.
    """

    def __init__(self, daemon, name, on_trouble, on_send=lambda: None):
        self.daemon = daemon
        self.keys = (f"{name}-{number}" for number in itertools.count())
        self.on_trouble, self.on_send = on_trouble, on_send
        self.promised = {}  # path: the fields that the daemon has acknowledged

    def send(self, method, path, body=None, **options):
        headers = {"Idempotency-Key": next(self.keys)}
        self.on_send()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                response = self.daemon.request(method, path, body, headers=headers, **options)
            except ConnectionError:
                self.on_trouble(None)
                continue
            if response.status < 500:
                return response
            self.on_trouble(response.json)
        raise TimeoutError(path)

    def create(self, collection, path, body=None, **options):
        made = self.send("POST", path, body, **options).expect().json["id"]
        self.promised[f"/v1/{collection}/{made}"] = {"id": made}
        return made

    def run_job(self, path, body=None, **options):
        while True:
            url = f"/v1/jobs/{self.create('jobs', path, body, **options)}"
            job = {"state": "queued"}
            while job["state"] not in ENDED:
                job = self.send("GET", url + "?wait=1").expect(200).json
                self.on_poll()
            self.promised[url] = {key: job[key] for key in ("state", "result", "error")}
            if job["state"] == "succeeded":
                return job
            self.on_trouble(job["error"])

    def on_poll(self):
        """A hook for tests that must act while a job is held up."""

    def fit(self, url, arrays):
        dataset = self.create("datasets", "/v1/datasets", data=arrays)
        return self.run_job(f"{url}/partial_fit", {"dataset": dataset})["result"]["fit"]

    def calibration(self):
        model = self.create("models", "/v1/models", data=MODEL)
        return "/v1/calibrations/" + self.create(
            "calibrations", "/v1/calibrations", {"model": model}
        )

    def digest(self, job):
        model = self.send("GET", f"/v1/jobs/{job['id']}/model").expect(200).body
        return hashlib.sha256(model).hexdigest()

    def outcome(self, url):
        quantized = self.run_job(f"{url}/quantize", RECIPE)
        ranges = [
            self.send("POST", f"{url}/compute_ranges", {"method": method}).expect(200).json
            for method in ("percentile", "ema")
        ]
        return {"ranges": ranges, "model": self.digest(quantized)}

    def run_short(self):
        """Upload, two fits, one taken out again, quantize, download."""
        url = self.calibration()
        self.fit(url, data(1))
        # A retried DELETE finds that the first one worked.
        self.send("DELETE", f"{url}/fits/{self.fit(url, data(2))}").expect(204, 404)
        return self.outcome(url)

    def run_mixed(self, count):
        """Also queued fits, a cancellation, observe, a merge and the one-call route."""
        url, shard = self.calibration(), self.calibration()
        for seed in (1, 2):
            dataset = self.create("datasets", "/v1/datasets", data=data(seed, count))
            self.create("jobs", f"{url}/partial_fit", {"dataset": dataset})
        doomed = self.create("jobs", f"{url}/quantize", RECIPE)
        self.send("POST", f"/v1/jobs/{doomed}/cancel").expect(200)
        self.send("DELETE", f"{url}/fits/{self.fit(url, data(3, count))}").expect(204, 404)
        self.fit(shard, data(4, count))
        export = self.send("GET", f"{shard}/statistics").expect(200).body
        self.send("POST", f"{url}/statistics", data=export).expect(200)
        self.send("POST", f"{url}/observe", data=data(5)).expect(200)
        form = [("model", MODEL), ("data", data(6, count)), ("data", data(7, count))]
        whole = self.run_job("/v1/quantize", form=[*form, ("recipe", '{"check": false}')])
        return self.outcome(url) | {"one_call": self.digest(whole)}

    def assert_promises_kept(self):
        for path, fields in self.promised.items():
            found = self.daemon.get(path).expect(200).json
            assert {key: found[key] for key in fields} == fields

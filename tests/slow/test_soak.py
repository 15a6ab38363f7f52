"""64 clients mix uploads, jobs, polls, cancels and deletes. Run by `make test-soak`."""

import http.client
import json
import os
import random
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from builders import dense_net
from control import assert_sound, data, metric, names_in
from harness import PATIENCE_SECONDS, Daemon, as_bytes, wait_until

CLIENTS = 64
SECONDS = float(os.environ.get("SOAK_SECONDS", "600"))
MEAN_PAUSE_SECONDS = 0.7
MODELS = [as_bytes(dense_net(seed)) for seed in range(8)]
COLLECTIONS = ("jobs", "calibrations", "datasets", "models")


class Client:
    """Clients pick from each other's resources, so 404 and 409 are part of the game."""

    def __init__(self, daemon, seed):
        self.address = urlsplit(daemon.url).netloc
        self.connection = self.connect()
        self.rng = random.Random(seed)
        self.statuses = Counter()

    def connect(self):
        return http.client.HTTPConnection(self.address, timeout=PATIENCE_SECONDS)

    def ask(self, method, path, body=None):
        self.connection.request(method, path, json.dumps(body) if type(body) is dict else body)
        response = self.connection.getresponse()
        content = response.read()
        self.statuses[response.status] += 1
        assert response.status < 500, (method, path, content)
        is_json = response.getheader("Content-Type") == "application/json"
        answer = json.loads(content) if is_json else None
        assert not (answer and answer.get("error") and answer["error"]["status"] >= 500), answer
        return answer

    def items(self, path):
        return [item["id"] for item in (self.ask("GET", path) or {"items": []})["items"]]

    def pick(self, collection):
        return self.rng.choice(self.items(f"/v1/{collection}?limit=12") or ["none"])

    def upload(self):
        self.ask("POST", "/v1/models", self.rng.choice(MODELS))
        count = self.rng.choice([8, 8, 8, 200, 40000])
        self.ask("POST", "/v1/datasets", as_bytes(data(self.rng.randrange(1000), count)))

    def abandon_upload(self):
        connection = self.connect()
        connection.request("POST", "/v1/datasets", bytes(1_500_000), {"Content-Length": 3_000_000})
        connection.close()

    def calibrate(self):
        self.ask("POST", "/v1/calibrations", {"model": self.pick("models")})

    def fit(self):
        body = {"dataset": self.pick("datasets"), "num_samples": 8}
        return self.ask("POST", f"/v1/calibrations/{self.pick('calibrations')}/partial_fit", body)

    def use(self):
        route = self.rng.choice(["compute_ranges", "quantize"])
        self.ask("POST", f"/v1/calibrations/{self.pick('calibrations')}/{route}", {"check": False})

    def poll(self):
        self.ask("GET", f"/v1/jobs/{self.pick('jobs')}" + self.rng.choice(["?wait=1", "/bundle"]))

    def cancel(self):
        self.ask("POST", f"/v1/jobs/{(self.fit() or {'id': 'none'})['id']}/cancel")

    def delete_fit(self):
        path = f"/v1/calibrations/{self.pick('calibrations')}/fits"
        self.ask("DELETE", f"{path}/{self.rng.choice(self.items(path) or ['none'])}")

    def delete(self):
        collection = self.rng.choice(COLLECTIONS)
        items = self.items(f"/v1/{collection}")
        for doomed in self.rng.sample(items, len(items) // 8):
            self.ask("DELETE", f"/v1/{collection}/{doomed}?force=true")

    def run(self, deadline):
        actions = [self.upload, self.abandon_upload, self.calibrate, self.fit, self.use]
        actions += [self.poll, self.cancel, self.delete_fit, self.delete]
        while time.monotonic() < deadline:
            time.sleep(self.rng.expovariate(1 / MEAN_PAUSE_SECONDS))
            self.rng.choices(actions, weights=[3, 0.5, 2, 4, 2, 70, 1, 1, 5])[0]()
        self.connection.close()
        return self.statuses


def footprint(daemon):
    """The daemon's resident megabytes and open descriptors."""
    process = Path(f"/proc/{daemon.process.pid}")
    pages = int((process / "statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 2**20, len(os.listdir(process / "fd"))


def soak(daemon):
    """The statuses seen, and the footprint each second."""
    deadline = time.monotonic() + SECONDS
    history = []
    with ThreadPoolExecutor(CLIENTS) as pool:
        runs = [pool.submit(Client(daemon, seed).run, deadline) for seed in range(CLIENTS)]
        while time.monotonic() < deadline and not any(run.done() for run in runs):
            history.append(footprint(daemon))
            time.sleep(1)
        return sum((run.result() for run in runs), Counter()), history


def delete_everything(daemon):
    client = Client(daemon, 0)
    for collection in COLLECTIONS:
        while items := client.items(f"/v1/{collection}"):
            for item in items:
                client.ask("DELETE", f"/v1/{collection}/{item}")
    client.connection.close()


def test_soak(tmp_path):
    # The long idle time-out lets the run survive being paused.
    daemon = Daemon(tmp_path, "--idle-timeout", "1h", "--keep-warm", "10s").start()
    try:
        _, descriptors_at_rest = footprint(daemon)
        statuses, history = soak(daemon)
        wait_until(lambda: metric(daemon, "jobs_unfinished") == 0, "the queue to empty")
        fifth = len(history) // 5
        early, late = (
            [statistics.median(column) for column in zip(*part, strict=True)]
            for part in (history[fifth : 2 * fifth], history[-fifth:])
        )
        print(f"\n{statuses.total()} requests: {dict(sorted(statuses.items()))}")
        for name in ("succeeded", "failed", "cancelled"):
            print(f"jobs {name}: {metric(daemon, f'jobs_{name}_total'):.0f}")
        failures = Counter(line["code"] for line in daemon.log() if line.get("state") == "failed")
        print(f"why jobs failed: {dict(failures)}")
        print(f"median MB and descriptors: {early} in the second fifth, {late} in the last")
        assert late[0] < early[0] * 1.1 + 4
        assert metric(daemon, "worker_deaths_total") == 0
        assert_sound(daemon.data_dir)

        delete_everything(daemon)
        # Each of the two loops opens a spare descriptor with its first stream, and keeps it.
        wait_until(lambda: footprint(daemon)[1] <= descriptors_at_rest + 2, "descriptors to close")
        for folder in ("files", "uploads", "scratch"):
            wait_until(lambda folder=folder: not names_in(daemon, folder), f"{folder} to empty")
        print(f"descriptors at rest: {descriptors_at_rest} before, {footprint(daemon)[1]} after")
        assert daemon.stop() == 0
    finally:
        daemon.kill()

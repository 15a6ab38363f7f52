"""Records a small data folder with every kind of resource, for test_formats.py to keep opening.

Run it once for each release, with that release's program and commit, and never over an old one:

    CALIBD_BINARY=... PYTHONPATH=tests/e2e .deps/venv/bin/python tests/e2e/formats/record.py e2c2191
"""

import hashlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

from builders import archive
from control import MODEL, data, stalled_fit
from harness import Daemon


def fill(daemon):
    bundled = archive({"model.onnx": MODEL.SerializeToString(), "config.json": b'{"a": 1}'})
    made = daemon.calibrate(bundled, data(1, 4))
    url = f"/v1/calibrations/{made}"
    daemon.patch(url, {"name": "kept", "labels": {"team": "ü"}, "pinned": True}).expect(200)
    dataset = daemon.fit(made, data(2, 4), batch_size=2)["result"]["dataset"]
    (daemon.folder / "export").write_bytes(daemon.get(f"{url}/statistics").expect(200).body)
    job = daemon.quantize(made).job
    daemon.evaluate(job=job["id"], dataset=dataset)
    daemon.failure(daemon.start_fit(made, {"input": data()["input"][:, :3]}))
    observed = daemon.post("/v1/calibrations", headers={"Idempotency-Key": "once"}).json["id"]
    for seed in (4, 5):
        daemon.post(f"/v1/calibrations/{observed}/observe", data=data(seed)).expect(200)
    form = [("model", MODEL), ("data", data(6, 4))]
    busy = daemon.succeed(daemon.post("/v1/quantize", form=form))["calibration"]

    lists = ["/v1/models", "/v1/datasets", "/v1/jobs", f"{url}/fits"]
    lists.append(f"/v1/calibrations/{observed}/fits")
    resources = {
        f"{path}/{item['id']}": item for path in lists for item in daemon.get(path).json["items"]
    }
    resources |= {path: daemon.get(path).json for path in (url, f"/v1/calibrations/{observed}")}
    downloads = [f"/v1/jobs/{job['id']}/{file}" for file in ("model", "report", "bundle")]
    downloads.append(f"/v1/models/{job['model']}/nodes")
    return {
        "calibration": made,
        "remembered": observed,
        "resources": resources,
        "downloads": {
            path: hashlib.sha256(daemon.get(path).expect(200).body).hexdigest()
            for path in downloads
        },
        "ranges": {
            each: daemon.ranges(each, method="minmax", symmetric=False)["ranges"]
            for each in (made, observed)
        },
        "unfinished": [
            stalled_fit(daemon, busy, data(3, 4)),
            daemon.start_quantize(busy).json["id"],
        ],
    }


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main(release):
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(folder, "--drain-timeout", "0").start()
        try:
            Path(folder, "expected.json").write_text(json.dumps(fill(daemon)))
        finally:
            daemon.stop()
        with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz"), "x:xz") as bundle:
            for name in ("data/calibd.db", "data/files", "export", "expected.json"):
                bundle.add(Path(folder, name), name, filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])

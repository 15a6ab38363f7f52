"""Records a small data folder in today's formats, for test_formats.py to keep opening.

Run it once for each new version of the database or of a stored file, and never over an old one:

    PYTHONPATH=tests/e2e .deps/venv/bin/python tests/e2e/formats/record.py v2
"""

import hashlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

from control import MODEL, data, stalled_fit
from harness import Daemon


def fill(daemon):
    made = daemon.calibrate(MODEL, data(1, 4))
    url = f"/v1/calibrations/{made}"
    daemon.patch(url, {"name": "kept", "labels": {"team": "ü"}}).expect(200)
    daemon.fit(made, data(2, 4), batch_size=2)
    quantized = daemon.quantize(made, check=False)
    (daemon.folder / "export").write_bytes(daemon.get(f"{url}/statistics").expect(200).body)
    return {
        "calibration": made,
        "ranges": daemon.ranges(made, method="minmax", symmetric=False)["ranges"],
        "quantize_job": quantized.job["id"],
        "model_sha256": hashlib.sha256(quantized.model).hexdigest(),
        "unfinished_job": stalled_fit(daemon, made, data(3, 4)),
    }


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main(version):
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(folder, "--drain-timeout", "0").start()
        try:
            Path(folder, "expected.json").write_text(json.dumps(fill(daemon)))
        finally:
            daemon.stop()
        with tarfile.open(Path(__file__).with_name(f"{version}.tar.xz"), "x:xz") as bundle:
            for name in ("data/calibd.db", "data/files", "export", "expected.json"):
                bundle.add(Path(folder, name), name, filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])

"""Data folders and exports of every version still work. formats/record.py makes them."""

import hashlib
import json
import tarfile
from pathlib import Path

import pytest
from control import assert_sound, calibration, fits

VERSIONS = ["v1", "v2"]
EXACT = {"method": "minmax", "symmetric": False}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_folder_is_served_and_carried_on(start_daemon, tmp_path, version):
    with tarfile.open(Path(__file__).parent / "formats" / f"{version}.tar.xz") as bundle:
        for member in filter(tarfile.TarInfo.isfile, bundle):
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(bundle.extractfile(member).read())
    expected = json.loads((tmp_path / "expected.json").read_text())
    made = expected["calibration"]
    daemon = start_daemon("--data-dir", tmp_path / "data")

    resumed = daemon.succeed(expected["unfinished_job"])["result"]
    assert resumed["total_samples"] == 12
    daemon.delete(f"/v1/calibrations/{made}/fits/{resumed['fit']}").expect(204)
    assert daemon.ranges(made, **EXACT)["ranges"] == expected["ranges"]
    assert [fit["options"] for fit in fits(daemon, made)] == [{}, {"batch_size": 2}]
    stored = calibration(daemon, made)
    assert (stored["name"], stored["labels"]) == ("kept", {"team": "ü"})
    model = daemon.download(expected["quantize_job"]).model
    assert hashlib.sha256(model).hexdigest() == expected["model_sha256"]
    assert daemon.quantize(made).job["result"]["layers"]["quantized"] > 0

    merged = daemon.create_calibration(stored["model"])
    daemon.post(f"/v1/calibrations/{merged}/statistics", data=tmp_path / "export").expect(200)
    assert daemon.ranges(merged, **EXACT)["ranges"] == expected["ranges"]
    assert_sound(tmp_path / "data")

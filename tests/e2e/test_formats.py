"""The data folder and the export of every release still work. formats/record.py makes them."""

import hashlib
import json
import tarfile
from pathlib import Path

import pytest
from control import assert_sound, calibration
from damage import query, remove, stored
from harness import ConnectedDaemon, run_calibd

RELEASES = ["5b45183", "e2c2191"]
EXACT = {"method": "minmax", "symmetric": False}


@pytest.mark.parametrize("recovered", [False, True], ids=["as_it_is", "recovered"])
@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_folder_is_served_whole_and_carried_on(start_daemon, tmp_path, release, recovered):
    with tarfile.open(Path(__file__).parent / "formats" / f"{release}.tar.xz") as bundle:
        for member in filter(tarfile.TarInfo.isfile, bundle):
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(bundle.extractfile(member).read())
    expected = json.loads((tmp_path / "expected.json").read_text())
    # A reply is remembered for a day, and the folder may be of any age.
    query(tmp_path / "data", "UPDATE replies SET created = strftime('%s')")
    assert_sound(tmp_path / "data")
    if recovered:
        assert run_calibd("recover", tmp_path / "data").stdout.startswith("recovered")
    daemon = start_daemon("--data-dir", tmp_path / "data", kind=ConnectedDaemon)
    daemon.data_dir = tmp_path / "data"

    for path, fields in expected["resources"].items():
        assert fields.items() <= daemon.get(path).expect(200).json.items()
    for path, digest in expected["downloads"].items():
        assert hashlib.sha256(daemon.get(path).expect(200).body).hexdigest() == digest
    for each, ranges in expected["ranges"].items():
        assert daemon.ranges(each, **EXACT)["ranges"] == ranges
    with daemon.connect() as client:
        client.request("POST", "/v1/calibrations", headers={"Idempotency-Key": "once"})
        assert json.load(client.getresponse())["id"] == expected["remembered"]
    fit, quantized = (daemon.succeed(job)["result"] for job in expected["unfinished"])
    assert fit["total_samples"] == quantized["samples"] == 8

    made = expected["calibration"]
    remove(stored(daemon, made, "prepared"))  # which must come out as that release made it
    assert daemon.quantize(made).job["result"]["layers"]["quantized"] > 0
    merged = daemon.create_calibration(calibration(daemon, made)["model"])
    daemon.post(f"/v1/calibrations/{merged}/statistics", data=tmp_path / "export").expect(200)
    assert daemon.ranges(merged, **EXACT)["ranges"] == expected["ranges"][made]
    assert_sound(daemon.data_dir)

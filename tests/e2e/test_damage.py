"""Stored files that are cut short, changed or lost, and databases that cannot be trusted."""

import contextlib
import hashlib
import json
import os
import random
import re
import shutil
from types import SimpleNamespace

import pytest
from builders import archive
from control import (
    MODEL,
    assert_sound,
    calibration,
    data,
    fits,
    metric,
    names_in,
    serve,
    stalled_fit,
)
from damage import flip, query, remove, stored, truncate
from harness import ConnectedDaemon, Daemon, as_bytes, run_calibd, wait_until

RECIPE = {"method": "percentile", "rounding": "compensated", "check": False}
BUNDLED = archive({"model.onnx": MODEL.SerializeToString(), "config.json": b'{"a": 1}'})


def contents(folder):
    """All but the index of the log, which holds no data and which every reader rewrites."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".db-shm")
    return {path: path.read_bytes() for path in files}


def read_everything(daemon, made, before_deleting=lambda: None):
    """{what: its bytes, or the problem}, for every way in which a stored file is used."""

    def answer(response):
        return response.body if response.status == 200 else response.json

    def outcome(response, read):
        job = daemon.wait(response)
        return job["error"] or read(job)

    def listed(path):
        items = daemon.get(path).expect(200).json["items"]
        return json.dumps([item | {"damaged": None} for item in items]).encode()

    url, job = f"/v1/calibrations/{made.calibration}", f"/v1/jobs/{made.job}"
    paths = ["/v1/models", "/v1/datasets", "/v1/calibrations", "/v1/jobs?state=succeeded"]
    found = {path: listed(path) for path in [*paths, f"{url}/fits"]}
    for path in (f"{job}/model", f"{job}/report", f"{job}/bundle", f"{url}/statistics"):
        found[path] = answer(daemon.get(path))
    found["nodes"] = answer(daemon.get(f"/v1/models/{made.model}/nodes"))
    for last in (1, 2, 3):
        found[last] = answer(daemon.post(f"{url}/compute_ranges", {"last_fits": last}))
    found["quantize"] = outcome(
        daemon.post(f"{url}/quantize", RECIPE),
        lambda job: daemon.get(f"/v1/jobs/{job['id']}/model").expect(200).body,
    )
    found["evaluate"] = outcome(
        daemon.post("/v1/evaluations", {"job": made.job, "dataset": made.dataset}),
        lambda job: json.dumps(job["result"]["outputs"]).encode(),
    )
    before_deleting()
    daemon.delete(f"{url}/fits/{made.observed}").expect(204)
    found["the other fits"] = answer(daemon.get(f"{url}/statistics"))
    return found


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A stopped daemon's folder with every kind of file, and what reading it all gives."""
    folder = tmp_path_factory.mktemp("sound")
    daemon = ConnectedDaemon(folder / "first").start()
    try:
        made = SimpleNamespace(model=daemon.upload_model(BUNDLED), folder=folder / "kept")
        made.calibration = daemon.create_calibration(made.model)
        made.dataset = daemon.fit(made.calibration, data(1))["result"]["dataset"]
        daemon.fit(made.calibration, data(2))
        observed = daemon.post(f"/v1/calibrations/{made.calibration}/observe", data=data(3))
        made.observed = observed.expect(200).json["fit"]
        made.job = daemon.quantize(made.calibration, **RECIPE).job["id"]
        daemon.stop()
        shutil.copytree(
            daemon.data_dir, made.folder, ignore=shutil.ignore_patterns("reserve", "kept")
        )
        made.expected = read_everything(daemon.start(), made)
    finally:
        daemon.kill()
    assert all(isinstance(value, bytes) for value in made.expected.values())
    return made


@contextlib.contextmanager
def copy_of(made, folder):
    daemon = ConnectedDaemon(folder)
    shutil.copytree(made.folder, daemon.data_dir)
    try:
        yield daemon
    finally:
        daemon.kill()
        shutil.rmtree(folder)


def try_damaged(daemon, made):
    """Gives "refused", "named" or "healed", having asserted that nothing worse happened."""
    before = contents(daemon.data_dir)
    try:
        daemon.start()
    except RuntimeError as refusal:
        assert "calibd.db" in str(refusal)
        assert contents(daemon.data_dir) == before
        return "refused"

    def assert_sound_files_are_kept():
        for path, content in before.items():
            if hashlib.sha256(content).hexdigest() == path.name:
                assert path.read_bytes() == content

    problems = []
    for what, value in read_everything(daemon, made, assert_sound_files_are_kept).items():
        if isinstance(value, dict):
            problems.append(value)
        else:
            assert value == made.expected[what], what
    assert {problem["code"] for problem in problems} <= {"damaged_file"}, problems
    if not problems:
        assert_sound(daemon.data_dir)
    return "named" if problems else "healed"


@pytest.mark.parametrize("damage", [truncate, flip, remove])
def test_damage_to_each_file_is_healed_or_named(made, tmp_path, damage):
    results = {}
    for path in contents(made.folder):
        with copy_of(made, tmp_path / "copy") as daemon:
            damage(daemon.data_dir / path.relative_to(made.folder))
            results[path.name] = try_damaged(daemon, made)
    assert results.pop("stamp") == "healed"
    assert results.pop("calibd.db") == "refused" or damage is flip  # it may hit unused space
    sql = """SELECT sha256 FROM files
        WHERE role = 'upload' OR owner = ? OR (owner = ? AND role != 'config')"""
    originals = {digest for (digest,) in query(made.folder, sql, made.observed, made.job)}
    assert len(originals) >= 8 and len(results) >= len(originals) + 6
    assert results == {name: "named" if name in originals else "healed" for name in results}


def test_a_flipped_bit_anywhere_in_the_database_does_no_harm(made, tmp_path):
    """FLIPS in the environment asks for more than a few."""
    content = (made.folder / "calibd.db").read_bytes()
    used = [offset for offset, byte in enumerate(content) if byte]
    results = []
    for offset in random.Random(1).sample(used, int(os.environ.get("FLIPS", "20"))):
        with copy_of(made, tmp_path / "copy") as daemon:
            flip(daemon.data_dir / "calibd.db", offset)
            results.append(try_damaged(daemon, made))
    assert set(results) <= {"refused", "healed"} and "refused" in results
    print({result: results.count(result) for result in set(results)})


@pytest.mark.parametrize("damage", [truncate, flip, remove])
def test_a_good_copy_replaces_a_bad_one_while_the_daemon_runs(start_daemon, damage):
    daemon = start_daemon()
    made = daemon.calibrate(MODEL)
    dataset = daemon.fit(made, data())["result"]["dataset"]
    good = daemon.quantize(made, **RECIPE)
    download = f"/v1/jobs/{good.job['id']}/model"

    damage(stored(daemon, good.job["id"], "model"))
    assert good.job["id"] in daemon.get(download).problem(409, "damaged_file")
    assert daemon.get(f"/v1/jobs/{good.job['id']}").json["damaged"] == ["model"]
    assert daemon.quantize(made, **RECIPE).model == good.model
    assert daemon.get(download).expect(200).body == good.model

    damage(stored(daemon, dataset, "upload"))
    for request in (daemon.start_quantize(made), daemon.start_fit(made, dataset)):
        error = daemon.failure(request)
        assert error["code"] == "damaged_file" and dataset in error["detail"]
    replaying = daemon.post(f"/v1/calibrations/{made}/compute_ranges", {"equalize": True})
    assert dataset in replaying.problem(409, "damaged_file")
    assert daemon.ranges(made, method="minmax")["samples"] == 8  # which reads no data set
    assert metric(daemon, "damage_found_total") >= 2
    assert daemon.restart().get(f"/v1/datasets/{dataset}").json["damaged"] == ["upload"]
    assert daemon.post("/v1/datasets", data=data()).expect(200).json["damaged"] == []
    assert daemon.quantize(made, **RECIPE).model == good.model
    assert_sound(daemon.data_dir)


def test_a_warm_worker_does_not_go_on_with_a_damaged_model(start_daemon):
    daemon = start_daemon()
    made, twin = daemon.calibrate(MODEL, data(1)), daemon.calibrate(MODEL, data(1))
    daemon.fit(twin, data(2))
    truncate(stored(daemon, made, "prepared"))
    daemon.fit(made, data(2))
    assert daemon.ranges(made)["ranges"] == daemon.ranges(twin)["ranges"]
    assert metric(daemon, "worker_deaths_total") == 0


def test_fits_that_cannot_be_healed_say_so_and_can_be_deleted(start_daemon):
    daemon = start_daemon()
    made, clean = daemon.create_calibration(), daemon.create_calibration()
    url = f"/v1/calibrations/{made}"
    ids = [
        daemon.post(f"{url}/observe?new_fit=true", data=data(seed)).expect(200).json["fit"]
        for seed in range(4)
    ]
    for fit in ids[:2]:
        flip(stored(daemon, fit, "statistics"))
    daemon.delete(f"{url}/fits/{ids[0]}").expect(204)
    assert ids[1] in daemon.post(f"{url}/compute_ranges").problem(409, "damaged_file")
    assert [fit["damaged"] for fit in fits(daemon, made)] == [["statistics"], [], []]
    assert calibration(daemon, made)["damaged"] == ["fits"]
    daemon.delete(f"{url}/fits/{ids[1]}").expect(204)
    for seed in (2, 3):
        daemon.post(f"/v1/calibrations/{clean}/observe", data=data(seed)).expect(200)
    assert daemon.ranges(made)["ranges"] == daemon.ranges(clean)["ranges"]
    assert calibration(daemon, made)["damaged"] == []
    assert_sound(daemon.data_dir)


def test_a_backup_saves_what_is_sound_and_lists_the_rest(start_daemon, tmp_path):
    daemon = start_daemon()
    damaged, lost, sound = (daemon.upload_dataset(data(seed)) for seed in (1, 2, 3))
    flip(stored(daemon, damaged, "upload"))
    remove(stored(daemon, lost, "upload"))
    done = run_calibd("backup", "--data-dir", daemon.data_dir, tmp_path / "backup")
    assert done.returncode == 1
    assert damaged in done.stdout and lost in done.stdout and sound not in done.stdout
    restored = start_daemon("--data-dir", tmp_path / "backup")
    made = restored.calibrate(MODEL, sound)
    assert restored.failure(restored.start_fit(made, lost))["code"] == "damaged_file"
    restored.delete(f"/v1/datasets/{damaged}").expect(204)
    restored.fit(made, data(2))
    assert_sound(tmp_path / "backup")


def test_damage_that_a_backup_finds_is_mended_and_does_not_fail_it(start_daemon, tmp_path):
    daemon = start_daemon()
    made = daemon.calibrate(MODEL, data(1))
    fit = daemon.fit(made, data(2))["result"]
    for owner, role in ((fit["fit"], "statistics"), (made, "total"), (made, "prepared")):
        flip(stored(daemon, owner, role))
    done = run_calibd("backup", "--data-dir", daemon.data_dir, tmp_path / "monday")
    assert done.returncode == 0 and done.stdout.count("will make it again") == 3
    assert start_daemon("--data-dir", tmp_path / "monday").ranges(made, last_fits=1)["samples"] == 8
    daemon.restart()  # or else it would look within a minute
    wait_until(lambda: not names_in(daemon, "to-mend"), "the mending")
    assert_sound(daemon.data_dir)

    daemon.delete(f"/v1/datasets/{fit['dataset']}?force=true").expect(204)
    flip(stored(daemon, fit["fit"], "statistics"))
    done = run_calibd("backup", "--data-dir", daemon.data_dir, tmp_path / "tuesday")
    assert done.returncode == 1 and "delete the fit" in done.stdout
    daemon.restart()
    wait_until(lambda: calibration(daemon, made)["damaged"] == ["fits"], "the mark")


def put_back_old_copy(daemon):
    daemon.stop()
    old = (daemon.data_dir / "calibd.db").read_bytes()
    yield daemon.start()
    daemon.stop()
    (daemon.data_dir / "calibd.db").write_bytes(old)


def put_back_old_copy_and_lose_stamp(daemon):
    yield from put_back_old_copy(daemon)
    remove(daemon.data_dir / "stamp")


def spoil_log(damage):
    def outdate(daemon):
        yield daemon.restart()
        daemon.kill()
        damage(daemon.data_dir / "calibd.db-wal")

    return outdate


@pytest.mark.parametrize(
    "outdate",
    [
        put_back_old_copy,
        put_back_old_copy_and_lose_stamp,
        *map(spoil_log, (remove, truncate, flip)),
    ],
    ids=["old_copy", "no_stamp", "lost_log", "cut_log", "flipped_log"],
)
def test_a_database_older_than_the_files_is_refused_until_it_is_recovered(start_daemon, outdate):
    daemon = start_daemon()
    early = daemon.upload_dataset(data(1))
    for _ in outdate(daemon):
        late = daemon.post("/v1/datasets", data=data(2)).expect(201).json
    before = contents(daemon.data_dir)
    refused = serve(daemon.data_dir)
    assert refused.returncode == 1 and "older than the files" in refused.stderr
    assert f"calibd recover {daemon.data_dir}" in refused.stderr
    assert contents(daemon.data_dir) == before
    assert "older than the files" in run_calibd("check", daemon.data_dir).stdout

    recovered = run_calibd("recover", daemon.data_dir)
    assert recovered.returncode == 0 and "1 files" in recovered.stdout, recovered.stderr
    assert (daemon.data_dir / "unclaimed" / late["sha256"]).read_bytes() == as_bytes(data(2))
    assert [each["id"] for each in daemon.start().get("/v1/datasets").json["items"]] == [early]
    assert "already serving" in run_calibd("recover", daemon.data_dir).stderr
    daemon.fit(daemon.calibrate(MODEL), early)
    assert_sound(daemon.data_dir)


def test_the_database_of_another_folder_is_refused(start_daemon):
    daemon, other = start_daemon(), start_daemon()
    daemon.upload_model(MODEL)
    for _ in range(5):
        other.create_calibration()
    daemon.stop()
    other.stop()
    shutil.copy(other.data_dir / "calibd.db", daemon.data_dir)
    before = contents(daemon.data_dir)
    assert "calibd recover" in serve(daemon.data_dir).stderr
    assert contents(daemon.data_dir) == before


def test_a_crash_before_the_stamp_is_written_is_no_reason_to_refuse(start_daemon):
    daemon = start_daemon()
    stamp = (daemon.data_dir / "stamp").read_bytes()
    daemon.upload_model(MODEL)
    kept = names_in(daemon, "files")
    daemon.kill()
    (daemon.data_dir / "stamp").write_bytes(stamp)
    (daemon.data_dir / "files" / hashlib.sha256(b"orphan").hexdigest()).write_bytes(b"orphan")
    daemon.start()
    wait_until(lambda: names_in(daemon, "files") == kept, "the orphan to go")


def test_recover_keeps_the_sound_rows_of_a_damaged_database(start_daemon):
    daemon = start_daemon()
    made, clean = daemon.calibrate(MODEL, data(1)), daemon.calibrate(MODEL, data(1))
    lost = daemon.fit(made, data(2))["result"]["fit"]
    daemon.stop()
    database = daemon.data_dir / "calibd.db"
    start = f'{{"id":"{lost}"'.encode()
    database.write_bytes(database.read_bytes().replace(start, start.replace(b"id", b"ie", 1)))
    assert f"the record {lost} has changed" in serve(daemon.data_dir).stderr
    assert f"lost: {lost}" in run_calibd("recover", daemon.data_dir).stdout
    assert daemon.start().ranges(made)["ranges"] == daemon.ranges(clean)["ranges"]
    assert daemon.fit(made, data(2))["result"]["total_samples"] == 16
    assert_sound(daemon.data_dir)


TABLES = {
    "records": "id, type, parent, document",
    "files": "*",
    "holds": "*",
    "queue": "job, calibration, writes, plan",
    "replies": "key, reply",
}


def rows_of(data_dir):
    return {name: set(query(data_dir, f"SELECT {TABLES[name]} FROM {name}")) for name in TABLES}


@pytest.fixture(scope="module")
def busy_folder(tmp_path_factory):
    """A stopped daemon's folder with rows in every table, some of which span several pages."""
    daemon = Daemon(tmp_path_factory.mktemp("busy"), "--drain-timeout", "0").start()
    try:
        labels = {f"key{index}": "x" * 200 for index in range(50)}
        made = daemon.create_calibration(daemon.upload_model(MODEL), labels=labels)
        for seed in range(6):
            daemon.fit(made, data(seed))
        daemon.delete(f"/v1/calibrations/{daemon.create_calibration(labels=labels)}").expect(204)
        daemon.post("/v1/calibrations", headers={"Idempotency-Key": "once"}).expect(201)
        stalled_fit(daemon, made, data(9))
    finally:
        daemon.stop()
    return daemon.data_dir


def recover_with(content, folder, copy):
    """Recovers a copy of the folder whose database has these bytes. Gives its rows and the lost."""
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("reserve"))
    (copy / "calibd.db").write_bytes(content)
    done = run_calibd("recover", copy)
    assert done.returncode == 0, done.stderr
    assert_sound(copy)
    lines = done.stdout.splitlines()
    return rows_of(copy), {line.split()[1] for line in lines if line.startswith("lost: ")}


def test_a_lost_page_costs_only_the_records_that_were_on_it(busy_folder, tmp_path):
    content, whole = (busy_folder / "calibd.db").read_bytes(), rows_of(busy_folder)
    assert all(whole.values())
    for start in range(0, len(content), 4096):
        page = content[start : start + 4096]
        zeroed = content[:start] + bytes(4096) + content[start + 4096 :]
        rows, lost = recover_with(zeroed, busy_folder, tmp_path / "copy")
        assert lost == {row[0] for row in whole["records"]} - {row[0] for row in rows["records"]}
        assert all(rows[name] <= whole[name] for name in TABLES if name != "records")
        if b'":' not in page:  # it held no JSON
            assert rows == whole, start
        assert all(each.encode() in page for each in lost), start


@pytest.mark.parametrize("column", ["role", "sha256", "held", "parent", "key"])
def test_recover_keeps_no_changed_row(busy_folder, tmp_path, column):
    """Each copy of a value is changed in turn, in a table or in an index."""
    content, whole = (busy_folder / "calibd.db").read_bytes(), rows_of(busy_folder)
    [(value,)] = query(
        busy_folder,
        {
            "role": "SELECT 'nodes'",
            "sha256": "SELECT sha256 FROM files WHERE role = 'nodes'",
            "held": "SELECT held FROM holds JOIN queue ON job = holder WHERE held GLOB 'dat*'",
            "parent": "SELECT 'fit' || max(parent) FROM records",
            "key": "SELECT key FROM replies",
        }[column],
    )
    ends = [match.end() - 1 for match in re.finditer(value.encode(), content)]
    assert len(ends) >= 2
    for end in ends:
        changed = content[:end] + (b"1" if content[end] == ord("0") else b"0") + content[end + 1 :]
        rows, lost = recover_with(changed, busy_folder, tmp_path / "copy")
        assert all(rows[name] <= whole[name] for name in TABLES)
        assert lost or all(rows[name] == whole[name] for name in ("records", "files"))


def test_a_lost_calibration_is_made_anew_for_its_fits(start_daemon):
    daemon = start_daemon()
    made, clean = daemon.calibrate(MODEL, data()), daemon.calibrate(MODEL, data())
    daemon.stop()
    database, start = daemon.data_dir / "calibd.db", f'{{"id":"{made}"'.encode()
    database.write_bytes(database.read_bytes().replace(start, bytes(len(start))))
    assert f"settings: {made}" in run_calibd("recover", daemon.data_dir).stdout
    assert daemon.start().quantize(made).model == daemon.quantize(clean).model
    assert daemon.fit(made, data(2))["result"]["total_samples"] == 16
    assert_sound(daemon.data_dir)


def test_recover_reads_the_log_when_the_first_page_is_lost(start_daemon):
    daemon = start_daemon()
    daemon.restart()
    made = daemon.create_calibration()
    daemon.kill()
    with (daemon.data_dir / "calibd.db").open("r+b") as database:
        database.write(bytes(4096))
    assert run_calibd("recover", daemon.data_dir).returncode == 0
    assert calibration(daemon.start(), made)["id"] == made


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_what_root_recovers_or_restores_belongs_to_the_service(busy_folder, tmp_path):
    recovered, restored = tmp_path / "recovered", tmp_path / "restored"
    shutil.copytree(busy_folder, recovered)
    restored.mkdir()
    for path in (restored, recovered, *recovered.rglob("*")):
        os.chown(path, 1234, 1234)
    assert run_calibd("recover", recovered).returncode == 0
    assert run_calibd("backup", "--data-dir", recovered, restored).returncode == 0
    assert {path.stat().st_uid for path in tmp_path.rglob("*")} == {1234}

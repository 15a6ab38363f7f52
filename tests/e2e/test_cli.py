"""`calibd quantize` and `calibd fit`, run as a user would."""

import json
import os
import pty
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import builders
import calibd
import numpy as np
import onnx
import pytest
from harness import BINARY, PATIENCE_SECONDS, run_calibd, wait_until
from PIL import Image
from slow_work import write_slow_work

MODEL = builders.dense_net()
DATA = builders.samples(MODEL, 48)
QUICK = ("--recipe", '{"method": "minmax", "check": false}')


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder with model.onnx and data.npz. No command may leave anything in TMPDIR."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    onnx.save(MODEL, "model.onnx")
    np.savez("data.npz", **DATA)
    yield tmp_path
    assert not os.listdir("tmp")
    assert not list(tmp_path.glob(".calibd*"))


def quantize(*arguments):
    done = run_calibd("quantize", *arguments, "-o", "out.onnx")
    assert done.returncode == 0, done.stderr
    return done


def refusal(*arguments, status=1):
    done = run_calibd(*arguments)
    assert done.returncode == status, done
    assert not done.stdout
    assert not list(Path().glob("out*"))
    return done.stderr


def fitted_samples(daemon, *arguments):
    """Quantizes on a daemon, and returns how many samples its calibration got."""
    quantize(*arguments, "--url", daemon.url, *QUICK)
    return daemon.get("/v1/calibrations").json["items"][0]["samples"]


def processes_using(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"TMPDIR={folder}/tmp".encode() in (process / "environ").read_bytes():
                found.append(process)
    return found


def start_long_run(command, *flags):
    write_slow_work(Path())
    arguments = [BINARY, command, "slow.onnx", "slow.npy", "-o", "out.onnx", *flags]
    return subprocess.Popen(arguments, stderr=subprocess.DEVNULL)


def test_a_private_daemon_quantizes_and_is_gone(folder):
    done = quantize("model.onnx", "data.npz", "--report", "report.json")
    expected = builders.run(MODEL, DATA)["logits"]
    assert builders.sqnr_db(expected, builders.run("out.onnx", DATA)["logits"]) > 25
    report = json.loads(Path("report.json").read_text())
    assert "2 of 2 quantized" in done.stdout
    assert f"logits: SQNR {report['check']['sqnr_db']:.1f} dB" in done.stdout
    assert "\r" not in done.stderr
    assert not processes_using(folder)


def test_all_files_and_folders_are_used(start_daemon):
    rows = DATA["input"]
    Path("more/deep").mkdir(parents=True)
    np.savez("more/data.npz", input=rows[:5])
    np.save("more/deep/données.npy", rows[5:8])
    Path("more/.hidden.npy").write_text("litter")
    Path("lines").write_text("".join(json.dumps({"input": r.tolist()}) + "\n" for r in rows[:2]))
    daemon = start_daemon()
    assert fitted_samples(daemon, "model.onnx", "data.npz", "more/", "lines") == 48 + 5 + 3 + 2
    assert fitted_samples(daemon, "model.onnx", "more") == 8
    assert (
        fitted_samples(daemon, "model.onnx", "data.npz", "more", "--fit", '{"num_samples":9}') == 9
    )


def test_arrays_of_the_same_samples_and_loose_images(start_daemon):
    daemon = start_daemon()
    onnx.save(builders.transformer(), "text.onnx")
    for name, array in builders.samples(builders.transformer(), 6).items():
        np.save(name, array)
    assert fitted_samples(daemon, "text.onnx", "input_ids.npy", "attention_mask.npy") == 6

    onnx.save(builders.conv_net(), "vision.onnx")
    for name, colour in (("a.png", "red"), ("b.JPG", "teal")):
        Image.new("RGB", (40, 30), colour).save(name)
    Path("fit.json").write_text('{"preprocess": {"resize": 16, "crop": 16}}')
    assert fitted_samples(daemon, "vision.onnx", "a.png", "b.JPG", "--fit", "@fit.json") == 2


def test_external_data_and_model_folders(daemon):
    quantize("model.onnx", "data.npz", "--url", daemon.url, *QUICK)
    expected = builders.run("out.onnx", DATA)["logits"]
    Path("export/onnx").mkdir(parents=True)
    external = {"save_as_external_data": True, "size_threshold": 0, "location": "weights.bin"}
    onnx.save(builders.dense_net(), "export/onnx/net.onnx", **external)
    for model in ("export/onnx/net.onnx", "export"):
        quantize(model, "data.npz", "--url", daemon.url, *QUICK)
        np.testing.assert_array_equal(builders.run("out.onnx", DATA)["logits"], expected)

    os.remove("out.onnx")
    onnx.save(MODEL, "export/other.onnx")
    message = refusal("quantize", "export", "data.npz", "-o", "out.onnx")
    assert "onnx/net.onnx, other.onnx" in message
    Path("two.zip").write_bytes(
        builders.archive({"a b.onnx": MODEL.SerializeToString(), "c.onnx": b""})
    )
    quantize("two.zip", "data.npz", "--file-name", "a b.onnx", "--url", daemon.url, *QUICK)


def test_recipes_without_data_and_with_paths_for_data_sets():
    quantize("model.onnx", "--recipe", '{"activations": {"dtype": "float"}}')
    assert onnx.TensorProto.INT8 in {t.data_type for t in onnx.load("out.onnx").graph.initializer}
    budget = {"accuracy": {"dataset": "data.npz", "metric": "top1", "max_drop": 0.2}}
    quantize("model.onnx", "data.npz", "--recipe", json.dumps(budget), "--report", "report")
    assert json.loads(Path("report").read_text())["accuracy"]["samples"] == 48


def test_warnings_about_the_data_are_shown(daemon):
    np.savez("extra.npz", **DATA, caption=np.arange(48))
    assert "caption" in quantize("model.onnx", "extra.npz", "--url", daemon.url, *QUICK).stderr


@pytest.mark.parametrize("command", ["quantize", "fit"])
@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("model.onnx data.npz", 2, "-o OUT is missing"),
        ("model.onnx data.npz -o out --speed 3", 2, "--speed"),
        ("model.onnx data.npz -o model.onnx", 2, "would be lost"),
        ("model.onnx data.npz -o tmp", 2, "folder"),
        ("model.onnx data.npz -o nowhere/out", 1, "nowhere"),
        ("model.onnx data.npz missing.npz -o out", 1, "missing.npz"),
        ("model.onnx data.npz notes.txt -o out", 1, "notes.txt"),
        ("model.onnx wrong.npy -o out", 1, "shape"),
        ("notes.txt data.npz -o out", 1, "ONNX"),
        ("model.onnx data.npz -o out --fit {", 1, "--fit"),
        ('model.onnx data.npz -o out --fit {"batchsize":2}', 1, "batch_size"),
    ],
)
def test_failures_name_their_cause_and_write_nothing(command, arguments, status, cause):
    Path("notes.txt").write_text("remember the milk")
    np.save("wrong.npy", np.zeros((4, 7), np.float32))
    assert cause in refusal(command, *arguments.split(), status=status)


@pytest.mark.parametrize(
    "arguments",
    [
        "quantize export data.npz -o export/model.onnx",
        "quantize export/model.onnx data.npz -o export/weights",
        "quantize export/model.onnx data.npz -o alias/config.json",
        "quantize export data.npz -o link",
        "quantize export data.npz -o hard",
        "quantize model.onnx rows -o rows/x.npy",
        "quantize model.onnx data.npz -o out --report recipe --recipe @recipe",
        "quantize model.onnx rows -o data.npz --recipe @recipe",
        "quantize export data.npz -o out/ --report export/notes",
        "fit export rows -o export/model.onnx",
        "fit model.onnx rows -o rows/x.npy",
    ],
)
def test_no_output_lands_on_an_input(arguments):
    for name in ("export", "rows"):
        os.mkdir(name)
    external = {"save_as_external_data": True, "size_threshold": 0, "location": "weights"}
    onnx.save(builders.dense_net(), "export/model.onnx", **external)
    Path("export/config.json").write_text("{}")
    Path("export/notes").write_text("for the result")
    Path("recipe").write_text('{"accuracy": {"dataset": "data.npz"}}')
    np.save("rows/x.npy", DATA["input"])
    os.symlink("export", "alias")
    os.symlink("export/model.onnx", "link")
    os.link("export/model.onnx", "hard")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert "is an input and would be lost" in refusal(*arguments.split(), status=2)
    assert before == {path: path.read_bytes() for path in before}


def test_the_report_cannot_replace_the_model():
    arguments = ("model.onnx", "data.npz", "-o", "out", "--report", "tmp/../out")
    assert "the same file" in refusal("quantize", *arguments, status=2)


def test_a_daemon_is_sent_only_the_files_that_give_samples(start_daemon):
    daemon = start_daemon()
    labels = np.full(48, 0x5EC2E7, np.int32)
    for name in ("shots/data", "shots/labels"):
        os.makedirs(name)
    np.save("shots/data/0.npy", DATA["input"])
    np.save("shots/labels/0.npy", labels)
    for name in ("notes.docx", "diary.txt", "accounts.csv"):
        Path("shots", name).write_text("a private note\n")
    budget = json.dumps({"accuracy": {"dataset": "shots", "max_drop": 0.5}})
    done = quantize("model.onnx", "shots", "--url", daemon.url, "--recipe", budget)
    assert "passed over 4 file(s)" in done.stderr and "shots/diary.txt" in done.stderr
    assert daemon.get("/v1/calibrations").json["items"][0]["samples"] == 48
    stored = daemon.stop_and_read_folder()
    assert DATA["input"].tobytes() in stored
    assert b"a private note" not in stored and labels.tobytes() not in stored


def test_a_failed_requirement_still_writes_the_report():
    recipe = json.dumps({"require": {"min_sqnr_db": 150}})
    arguments = ("model.onnx", "data.npz", "-o", "out", "--report", "why", "--recipe", recipe)
    assert "requirement_not_met" in refusal("quantize", *arguments)
    assert json.loads(Path("why").read_text())["check"]["quality_db"] < 150


def test_a_failed_job_keeps_an_earlier_output(daemon):
    Path("kept.onnx").write_text("earlier")
    flags = ("--url", daemon.url, "--recipe", '{"only_scope": {"names": ["gem1"]}}')
    assert "gem1" in refusal("quantize", "model.onnx", "data.npz", "-o", "kept.onnx", *flags)
    assert Path("kept.onnx").read_text() == "earlier"


@pytest.mark.parametrize(
    ("file", "name"),
    [("nets/résumé & co.onnx", "résumé & co.onnx"), ("m" * 240 + ".onnx", "m" * 66)],
    ids=["odd", "long"],
)
def test_the_calibration_has_the_name_of_the_model(start_daemon, file, name):
    daemon = start_daemon()
    Path(file).parent.mkdir(exist_ok=True)
    onnx.save(MODEL, file)
    quantize(file, "data.npz", "--url", daemon.url, *QUICK)
    assert [each["name"] for each in daemon.get("/v1/calibrations").json["items"]] == [name]


def count_threads(pid):
    """The most that the process or one of its descendants has."""
    try:
        threads = list(Path(f"/proc/{pid}/task").iterdir())
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:  # it has just ended
        return 0
    return max([len(threads), *map(count_threads, children)])


def test_fit_uses_as_many_threads_as_it_is_given():
    with start_long_run("fit", "--threads", "9") as process:
        try:
            wait_until(lambda: count_threads(process.pid) >= 9, "nine threads")
        finally:
            process.terminate()


def test_an_absent_daemon_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert url in refusal("quantize", "model.onnx", "data.npz", "-o", "out", "--url", url)


def test_tokens(start_daemon, monkeypatch):
    secret = "0123456789abcdef0123456789abcdef"
    daemon = start_daemon(env={"CALIBD_TOKENS": f"me:{secret}"})
    arguments = ("model.onnx", "data.npz", "--url", daemon.url, *QUICK)
    assert "CALIBD_TOKEN" in refusal("quantize", *arguments, "-o", "out")
    Path("token").write_text(secret + "\n")
    quantize(*arguments, "--token-file", "token")
    monkeypatch.setenv("CALIBD_TOKEN", secret)
    quantize(*arguments)


def test_both_clients_verify_certificates(start_daemon):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run([*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    url = start_daemon("--tls-cert", "cert", "--tls-key", "key").url
    assert "--ca-file" in refusal("quantize", "model.onnx", "data.npz", "-o", "out", "--url", url)
    quantize("model.onnx", "data.npz", "--url", url, "--ca-file", "cert", *QUICK)
    with pytest.raises(calibd.CalibdError, match="ca_file"):
        calibd.Client(url).upload_model("out.onnx")
    assert calibd.Client(url, ca_file="cert").upload_model("out.onnx")


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    arguments = [BINARY, "quantize", "model.onnx", "data.npz", "-o", "out.onnx", *QUICK]
    shown = b""
    with subprocess.Popen(arguments, stdout=theirs, stderr=theirs), suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert b"##] 100%" in shown
    assert b"\r\x1b[KWrote out.onnx" in shown


@pytest.mark.parametrize("command", ["quantize", "fit"])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_command(folder, command, how):
    process = start_long_run(command)
    try:
        # The command, the keeper, and the engine or else the daemon and a worker.
        wait_until(lambda: len(processes_using(folder)) >= 3 + (command == "quantize"), "the work")
    finally:
        process.send_signal(how)
    assert process.wait(PATIENCE_SECONDS) == -how
    wait_until(lambda: not processes_using(folder) and not os.listdir("tmp"), "the clean-up")
    assert not Path("out.onnx").exists()


def test_an_interrupt_cancels_the_job(start_daemon):
    daemon = start_daemon()
    process = start_long_run("quantize", "--url", daemon.url)
    try:
        wait_until(lambda: daemon.get("/v1/jobs").json["items"], "the job")
    finally:
        process.send_signal(signal.SIGINT)
    process.wait(PATIENCE_SECONDS)
    (job,) = daemon.get("/v1/jobs").json["items"]
    ended = daemon.get(f"/v1/jobs/{job['id']}?wait={PATIENCE_SECONDS // 2}").json
    assert ended["state"] == "cancelled"


def test_shards_fitted_alone_merge_into_the_ranges_of_one_fit(daemon):
    merged = daemon.calibrate(MODEL)
    for index, rows in enumerate(np.split(DATA["input"], 3)):
        np.save("shard.npy", rows)
        done = run_calibd("fit", "model.onnx", "shard.npy", "-o", "out", "--threads", index + 1)
        assert "16 samples" in done.stdout, done.stderr
        daemon.post(f"/v1/calibrations/{merged}/statistics", data=Path("out")).expect(200)
    whole = daemon.calibrate(MODEL, DATA)
    for method in ("minmax", "ema", "percentile", "mse"):
        assert (
            daemon.ranges(merged, method=method)["ranges"]
            == daemon.ranges(whole, method=method)["ranges"]
        )


def test_the_summary_says_where_the_time_goes_and_names_no_nodes():
    done = quantize("model.onnx", "data.npz", "--report", "report")
    report = json.loads(Path("report").read_text())
    largest = report["time_shares"][0]
    assert f"{100 * largest['share']:.0f}% {largest['what']}" in done.stdout
    assert not [node.name for node in MODEL.graph.node if node.name in done.stdout]

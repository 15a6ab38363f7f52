"""hf:OWNER/NAME as a model, against a stand-in for the hub on loopback."""

import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import builders
import calibd
import numpy as np
import onnx
import pytest
from harness import BINARY, PATIENCE_SECONDS, run_calibd

NAME, COMMIT, TOKEN = "someone/net", "c0" * 20, "hf_secret"
PAGE = 4
ROWS = builders.samples(builders.dense_net())["input"]
QUICK = ("--recipe", '{"method": "minmax", "check": false}')


def is_large(path):
    return ".onnx" in path


def entry_of(path, content):
    blob = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()
    entry = {"type": "file", "path": path, "size": len(content), "oid": blob}
    return entry | ({"lfs": {"oid": hashlib.sha256(content).hexdigest()}} if is_large(path) else {})


class Handler(BaseHTTPRequestHandler):
    """Large files are redirected to `storage`, which is a server of the same kind."""

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": length or len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        hub, address = self.server, urlsplit(self.path)
        path = address.path
        hub.requests.append((path, self.headers["Authorization"], self.headers["Range"]))
        if path in (f"/api/models/{NAME}", f"/api/models/{NAME}/revision/refs%2Fpr%2F1"):
            self.answer(200, json.dumps({"sha": hub.commit}).encode())
        elif path == f"/api/models/{NAME}/tree/{COMMIT}":
            start = int(parse_qs(address.query).get("cursor", ["0"])[0])
            link = f'<{hub.storage.url}{path}?recursive=true&cursor={start + PAGE}>; rel="next"'
            more = {"Link": link} if start + PAGE < len(hub.entries) else {}
            self.answer(200, json.dumps(hub.entries[start : start + PAGE]).encode(), **more)
        elif path.startswith(f"/{NAME}/resolve/{COMMIT}/"):
            self.send_file(unquote(path.split("/", 5)[5]))
        else:
            self.answer(404, X_Error_Code="RevisionNotFound" if "/revision/" in path else "Other")

    def send_file(self, name):
        hub = self.server
        if hub.storage and is_large(name):
            self.answer(302, b"moved", Location=hub.storage.url + self.path)
            return
        asked = self.headers["Range"] if hub.knows_ranges else None
        rest = hub.files[name][int(asked[6:-1]) if asked else 0 :]
        self.answer(206 if asked else 200, rest[: hub.most_bytes], len(rest))


class Hub(ThreadingHTTPServer):
    commit, knows_ranges, most_bytes = COMMIT, True, None

    def __init__(self, files, storage=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.storage, self.requests = files, storage, []
        self.entries = [entry_of(*file) for file in files.items()]
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def downloads(self):
        paths = (path for path, _, _ in self.requests if "/resolve/" in path)
        return {unquote(path.split("/", 5)[5]) for path in paths}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    external = {"save_as_external_data": True, "size_threshold": 0, "location": "model.onnx_data"}
    onnx.save(builders.dense_net(), tmp_path / "model.onnx", **external)
    settings = {"transformers.js_config": {"use_external_data_format": True, "dtype": "q4"}}
    files = {
        ".gitattributes": b"*",
        "config.json": json.dumps(settings).encode(),
        "modules.json": b'[{"path": ""}, {"path": "2_Dense"}]',
        "2_Dense/model.safetensors": b"a head",
        "model.safetensors": b"float weights",
        "read me #1.md": b"",
        "vocabulary é.txt": b"one",
        "onnx/model_q4.onnx": b"a variant",
        "onnx/model_q4.onnx_data": b"its weights",
    } | {f"onnx/{path.name}": path.read_bytes() for path in tmp_path.glob("model.onnx*")}
    served = Hub(files, Hub(files))
    for name in [
        name for name in os.environ if name.startswith(("HF_", "HUGGING", "TRANSFORMERS"))
    ]:
        monkeypatch.delenv(name)
    variables = {"HF_ENDPOINT": f"{served.url}/", "HF_HOME": tmp_path / "home", "no_proxy": "*"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", ROWS)
    yield served
    served.storage.stop()
    served.stop()


def fetch(name=NAME):
    """The model's path in the cache, or the error."""
    answer = json.loads(run_calibd("fetch", f"hf:{name}").stdout)
    return answer.get("error") or Path(answer["folder"], answer["model"])


CACHE = Path("home/hub/models--someone--net")


def blob_of(hub, name):
    return CACHE / "blobs" / hashlib.sha256(hub.files[name]).hexdigest()


def test_a_folder_gets_what_its_loaders_read_and_nothing_else_is_fetched(hub):
    done = run_calibd("quantize", f"hf:{NAME}", "x.npy", "-o", "out", *QUICK)
    assert done.returncode == 0, done.stderr
    spare = {name for name in hub.files if "q4" in name} | {".gitattributes", "model.safetensors"}
    assert hub.downloads() == set(hub.files) - spare - {"read me #1.md"}
    written = {str(path.relative_to("out")) for path in Path("out").rglob("*") if path.is_file()}
    assert written == set(hub.files) - spare - {"onnx/model.onnx_data"}
    assert json.loads(Path("out/config.json").read_text()) == {
        "transformers.js_config": {"dtype": "fp32"}
    }
    expected, actual = (
        builders.run(model, {"input": ROWS})["logits"]
        for model in (builders.dense_net(), "out/onnx/model.onnx")
    )
    assert builders.sqnr_db(expected, actual) > 25


def test_python_fetches_one_model_into_the_shared_cache(hub, daemon, monkeypatch):
    monkeypatch.setenv("PATH", str(BINARY.parent))
    client = calibd.Client(daemon.url, progress=False)
    assert client.upload_model(f"hf:{NAME}@refs/pr/1").startswith("m")
    settings = {"config.json", "modules.json"}
    assert hub.downloads() == {"onnx/model.onnx", "onnx/model.onnx_data"} | settings
    assert (CACHE / "refs/refs/pr/1").read_text() == COMMIT
    link = CACHE / "snapshots" / COMMIT / "onnx/model.onnx"
    assert link.readlink() == Path("../../../blobs", blob_of(hub, "onnx/model.onnx").name)
    with pytest.raises(calibd.CalibdError, match="no such revision"):
        client.upload_model(f"hf:{NAME}@other")


@pytest.mark.parametrize("source", ["variable", "file", "switched off"])
def test_the_token_goes_only_to_the_endpoint(hub, monkeypatch, source):
    if source == "file":
        os.mkdir("home")
        Path("home/token").write_text(f"{TOKEN}\n")
    else:
        monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", str(source == "switched off"))
    assert fetch().is_file()
    expected = None if source == "switched off" else f"Bearer {TOKEN}"
    assert {token for _, token, _ in hub.requests} == {expected}
    assert {token for _, token, _ in hub.storage.requests} == {None}


def test_a_broken_connection_is_resumed(hub):
    hub.storage.most_bytes = 1000
    data = fetch().with_name("model.onnx_data")
    assert data.read_bytes() == hub.files["onnx/model.onnx_data"]
    asked = [span for path, _, span in hub.storage.requests if path.endswith("_data")]
    assert asked[:3] == [None, "bytes=1000-", "bytes=2000-"]


@pytest.mark.parametrize("case", ["sound", "damaged", "too long", "no ranges"])
def test_what_an_earlier_run_left_is_completed(hub, case):
    whole = hub.files["onnx/model.onnx_data"]
    partial = blob_of(hub, "onnx/model.onnx_data").with_suffix(".incomplete")
    partial.parent.mkdir(parents=True)
    partial.write_bytes({"damaged": b"?" * 99, "too long": whole * 2}.get(case, whole[:99]))
    hub.storage.knows_ranges = case != "no ranges"
    assert fetch().with_name("model.onnx_data").read_bytes() == whole
    asked = [span for path, _, span in hub.storage.requests if path.endswith("_data")]
    assert asked == {"damaged": ["bytes=99-", None], "too long": [None]}.get(case, ["bytes=99-"])


@pytest.mark.parametrize("name", ["config.json", "onnx/model.onnx"])
@pytest.mark.parametrize("change", [bytes.swapcase, lambda content: content + b" "])
def test_other_bytes_than_were_listed_are_not_kept(hub, name, change):
    hub.files[name] = change(hub.files[name])
    assert fetch()["code"] == "damaged_download"
    assert not (CACHE / "snapshots" / COMMIT / name).exists()


def test_the_cache_serves_again_offline_and_is_mended(hub, monkeypatch):
    model = fetch()
    hub.requests.clear()
    assert fetch() == model and not hub.downloads()
    model.write_bytes(b"damaged")
    assert fetch().read_bytes() == hub.files["onnx/model.onnx"]

    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert fetch() == fetch(f"{NAME}@{COMMIT}") == model
    assert fetch("someone/else")["code"] == "not_cached"
    assert "not_cached" in run_calibd("quantize", f"hf:{NAME}", "x.npy", "-o", "out").stderr
    (CACHE / "calibd" / f"{COMMIT}.json").unlink()  # as if huggingface_hub had filled the cache
    assert fetch() == model and not hub.requests

    monkeypatch.delenv("HF_HUB_OFFLINE")
    hub.stop()
    assert fetch() == model


def test_runs_at_the_same_time_share_the_cache(hub):
    hub.storage.most_bytes = 200
    command = [BINARY, "fetch", f"hf:{NAME}"]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [run.wait(PATIENCE_SECONDS) for run in runs] == [0, 0, 0]
    assert len(hub.storage.requests) == len(set(hub.storage.requests))


@pytest.mark.parametrize(
    "fields",
    [
        {"path": "../../../../stray.onnx"},
        {"path": "onnx/../../stray.json"},
        {"path": "{folder}/stray.onnx"},
        {"oid": "../../../../stray"},
        {"size": -1},
    ],
)
def test_a_listing_cannot_name_a_place_outside_the_cache(hub, tmp_path, fields):
    entry = json.dumps(entry_of("tokenizer.json", b"{}") | fields).replace(
        "{folder}", str(tmp_path)
    )
    hub.entries.append(json.loads(entry))
    assert fetch()["code"] == "unsafe_path"
    assert not hub.downloads() and not list(tmp_path.rglob("stray*"))


def test_mistakes_are_named(hub):
    for name in ("net", "a/b/c", "../net", "a--b/c", f"{NAME}@", f"{NAME}@../x"):
        assert fetch(name)["code"] == "usage"
    assert not hub.requests
    assert "HF_TOKEN" in fetch("someone/else")["detail"]
    hub.files["config.json"] = b'{"architectures": ["GPT2LMHeadModel"]}'
    hub.entries = [entry_of(*file) for file in hub.files.items() if not is_large(file[0])]
    assert f"--model {NAME} --task text-generation-with-past" in fetch()["detail"]
    hub.commit = "../" * 13 + "x"
    assert fetch()["code"] == "unexpected_answer"


def test_python_gets_the_programs_help_with_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(BINARY.parent))
    (tmp_path / "config.json").write_text('{"architectures": ["BertForMaskedLM"]}')
    with pytest.raises(ValueError, match="--task fill-mask"):
        calibd.pack_model(tmp_path)
    (tmp_path / "config.json").unlink()
    for name in ("model.onnx", "model_q4.onnx"):
        (tmp_path / name).write_text(name)
    with calibd.pack_model(tmp_path) as upload:
        assert upload.read() == b"model.onnx"

"""How the clients save a model over 2 GiB. A mock daemon hands out a small one in its place."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import builders
import calibd
import numpy as np
import onnx
import pytest
from harness import run_calibd

MODEL = builders.dense_net()
DATA = builders.samples(MODEL)
RESULT = {"size_bytes": 3 << 30, "float_size_bytes": 12 << 30, "warnings": []}
RESOURCE = {"id": "j", "model": None, "state": "succeeded", "result": RESULT}
REFUSAL = {"code": "external_data", "detail": "it comes in the bundle"}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        file = self.path.split("/")[-1]
        body = json.dumps(REFUSAL if file == "model" else RESOURCE).encode()
        self.send_response(409 if file == "model" else 200)
        self.end_headers()
        self.wfile.write(self.server.bundle if file == "bundle" else body)

    do_GET = do_POST = answer


@pytest.fixture
def url(tmp_path):
    """Leaves a float model.onnx and its model.onnx.data in the folder."""
    external = {"save_as_external_data": True, "size_threshold": 0, "location": "model.onnx.data"}
    onnx.save(builders.dense_net(), tmp_path / "model.onnx", **external)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
        server.bundle = builders.archive({"report.json": b"{}", **files}, "tar")
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def assert_is_the_model(path):
    np.testing.assert_array_equal(*(builders.run(model, DATA)["logits"] for model in (path, MODEL)))


def test_the_command_names_the_data_after_the_output(url, tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    flags = ("--url", url, "--recipe", '{"activations": "float"}')
    done = run_calibd("quantize", "model.onnx", "-o", "out.onnx", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (tmp_path / "model.onnx.data").unlink()
    assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", "out.onnx", "out.onnx.data"}
    assert_is_the_model(tmp_path / "out.onnx")


def test_the_package_never_overwrites_another_models_data(url, tmp_path):
    result = calibd.Client(url).create_calibration().quantize()
    with pytest.raises(FileExistsError, match="another folder"):
        result.save(tmp_path / "out.onnx")
    (tmp_path / "new").mkdir()
    assert_is_the_model(result.save(tmp_path / "new/out.onnx"))

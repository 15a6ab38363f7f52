"""A model over 2 GiB, in and out. Run by `make test-large`; it needs about 12 GB of disk."""

import io
import tarfile

import numpy as np
import onnx
import onnxruntime as ort
from builders import Graph, sqnr_db
from harness import Daemon

ROWS, WIDTH = 2_200_000, 256


def write_model(folder):
    """An embedding table, which stays float, and a dense layer. Only the last rows are used."""
    g = Graph()
    embedded = g.op("Gather", "table", g.input("ids", ["N"], np.int64))
    model = g.model({g.dense(embedded, WIDTH, 64, out="y"): ["N", 64]})
    table = model.graph.initializer.add(name="table", dims=[ROWS, WIDTH])
    table.data_type, table.data_location = onnx.TensorProto.FLOAT, onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="weights.bin")
    (folder / "big.onnx").write_bytes(model.SerializeToString())
    weights = np.memmap(folder / "weights.bin", np.float32, "w+", shape=(ROWS, WIDTH))
    weights[-64:] = g.rng.standard_normal((64, WIDTH))
    weights.flush()
    with tarfile.open(folder / "big.tar", "w") as bundle:
        for name in ("big.onnx", "weights.bin"):
            bundle.add(folder / name, name)


def test_a_model_over_2_gib_goes_in_and_comes_out(tmp_path):
    write_model(tmp_path)
    arrays = {"ids": np.arange(ROWS - 64, ROWS)}
    daemon = Daemon(tmp_path / "daemon").start()
    try:
        made = daemon.calibrate(tmp_path / "big.tar", arrays)
        job = daemon.succeed(daemon.start_quantize(made))
        daemon.get(f"/v1/jobs/{job['id']}/model").problem(409, "external_data")
        body = daemon.get(f"/v1/jobs/{job['id']}/bundle").expect(200).body
        evaluation = daemon.evaluate(job=job["id"], dataset=daemon.upload_dataset(arrays))
    finally:
        daemon.kill()
    with tarfile.open(fileobj=io.BytesIO(body)) as bundle:
        bundle.extractall(tmp_path / "out", filter="data")
    assert (tmp_path / "out" / "model.onnx.data").stat().st_size > 2**31
    onnx.checker.check_model(tmp_path / "out" / "model.onnx")
    expected, actual = (
        ort.InferenceSession(path).run(None, arrays)[0]
        for path in (tmp_path / "big.onnx", tmp_path / "out" / "model.onnx")
    )
    assert 25 < sqnr_db(expected, actual) < 100
    assert evaluation["outputs"]["y"]["sqnr_db"] > 25

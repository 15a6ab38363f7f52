"""A model over 2 GiB goes in as a tar and comes out in the bundle. Needs 20 GB of disk."""

import shutil
import tarfile

import numpy as np
import onnx
import pytest
from builders import Graph, run, sqnr_db

ROWS, WIDTH = 560_000, 1024  # an embedding table of 2.14 GiB


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def write_model(folder):
    g = Graph()
    x = g.op("Gather", "table", g.input("ids", ["N", 4], np.int64), name="lookup")
    model = g.model({g.linear(x, WIDTH, 64, out="y"): ["N", 4, 64]})
    table = model.graph.initializer.add(name="table", dims=[ROWS, WIDTH], data_type=1)
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with (folder / "table.bin").open("wb") as stream:
        for _ in range(ROWS // 10_000):
            g.rng.standard_normal((10_000, WIDTH), np.float32).tofile(stream)
    with tarfile.open(folder / "upload.tar", "w") as upload:
        for name in ("model.onnx", "table.bin"):
            upload.add(folder / name, name)


def test_in_and_out(start_daemon, folder):
    write_model(folder)
    daemon = start_daemon("--data-dir", folder / "data")
    data = {"ids": np.random.default_rng(0).integers(0, ROWS, (64, 4))}
    data["ids"][0, 0] = ROWS - 1  # a row beyond the first 2 GiB
    calibration = daemon.calibrate(folder / "upload.tar", data)
    job = daemon.succeed(daemon.start_quantize(calibration, ignored_scope={"names": ["lookup"]}))

    daemon.get(f"/v1/jobs/{job['id']}/bundle", flags=["-o", folder / "bundle.tar"]).expect(200)
    with tarfile.open(folder / "bundle.tar") as bundle:
        bundle.extractall(folder / "out")
    assert (folder / "out/model.onnx.data").stat().st_size > 2**31
    onnx.checker.check_model(folder / "out/model.onnx")
    expected, actual = (run(path / "model.onnx", data)["y"] for path in (folder, folder / "out"))
    assert 30 < sqnr_db(expected, actual) < 60

    scored = daemon.evaluate(job=job["id"], dataset=daemon.upload_dataset(data))
    assert scored["sqnr_db"] == pytest.approx(sqnr_db(expected, actual), abs=0.5)


def test_a_stored_weight_over_a_gibibyte_comes_in_parts(start_daemon, folder):
    """Newer runtimes fold no larger constant, and would expand it in every run."""
    rows, g = 270_000, Graph()
    g.op("Gemm", g.input("x", ["N", WIDTH]), "weight", g.weight(rows), transB=1, out="y")
    model = g.model({"y": ["N", rows]})
    weight = model.graph.initializer.add(name="weight", dims=[rows, WIDTH], data_type=1)
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="weight.bin")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    block = g.rng.standard_normal((rows // 10, WIDTH), np.float32)
    with (folder / "weight.bin").open("wb") as stream:
        for factor in range(1, 11):
            (factor * block).tofile(stream)
    with tarfile.open(folder / "upload.tar", "w") as upload:
        for name in ("model.onnx", "weight.bin"):
            upload.add(folder / name, name)

    daemon = start_daemon("--data-dir", folder / "data")
    result = daemon.quantize(daemon.calibrate(folder / "upload.tar"), activations="float").model
    assert [node.op_type for node in onnx.load_from_string(result).graph.node].count("Gemm") == 3
    data = {"x": g.rng.standard_normal((2, WIDTH), np.float32)}
    assert sqnr_db(run(folder / "model.onnx", data)["y"], run(result, data)["y"]) > 35

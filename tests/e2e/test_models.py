"""POST /v1/models: what people upload, and what they are told when it cannot be used."""

import io
import json
import tarfile

import numpy as np
import onnx
import pytest
from builders import Graph, archive, conv_net, dense_net, run, samples, sqnr_db, transformer
from onnx import TensorProto


def upload(daemon, content, query=""):
    return daemon.post(f"/v1/models{query}", data=content)


def with_external_data(model, location="weights.bin", padding=0):
    """The model's bytes with every initializer moved out, and the bytes of that file."""
    data = bytes(padding)
    for tensor in model.graph.initializer:
        onnx.external_data_helper.set_external_data(
            tensor, location, len(data), len(tensor.raw_data)
        )
        data += tensor.raw_data
        tensor.ClearField("raw_data")
    return model.SerializeToString(), data


def test_a_model_is_described(daemon):
    described = upload(daemon, transformer(seed=101)).expect(201).json
    assert described["inputs"] == [
        {"name": name, "dtype": "int64", "shape": [None, None]}
        for name in ("input_ids", "attention_mask")
    ]
    assert described["outputs"] == [
        {"name": "hidden", "dtype": "float32", "shape": [None, None, 32]}
    ]
    assert described["opset"] == 13


def test_the_fingerprint_ignores_packing(daemon):
    bare = dense_net(104).SerializeToString()
    first, second = (
        upload(daemon, c).json["fingerprint"] for c in (bare, archive({"m.onnx": bare}))
    )
    assert first == second


def test_nodes_are_listed_with_those_that_were_folded(daemon):
    listing = daemon.get(f"/v1/models/{daemon.upload_model(conv_net())}/nodes").expect(200).json
    nodes = {node["name"]: node for node in listing["items"]}
    assert {name: node["type"] for name, node in nodes.items()} == {
        node.name: node.op_type for node in conv_net().graph.node
    }
    assert nodes["batchnormalization2"]["folded_into"] == "conv2"


@pytest.mark.parametrize(("kind", "padding"), [("zip", 0), ("tar", 1)])
def test_external_data_and_config_go_through(daemon, kind, padding):
    original = dense_net(102, sizes=(64, 64, 10))
    graph, weights = with_external_data(dense_net(102, sizes=(64, 64, 10)), "data/w.bin", padding)
    files = {
        "repo/onnx/net.onnx": graph,
        "repo/onnx/data/w.bin": weights,
        "repo/config.json": b'{"a": 1}',
    }
    data = samples(original)
    result = daemon.quantize(daemon.calibrate(archive(files, kind), data))
    assert sqnr_db(run(original, data)["logits"], run(result.model, data)["logits"]) > 25
    bundle = daemon.get(f"/v1/jobs/{result.job['id']}/bundle").expect(200).body
    with tarfile.open(fileobj=io.BytesIO(bundle)) as members:
        assert json.load(members.extractfile("config.json")) == {"a": 1}


def test_file_name_picks_one_of_several(daemon):
    files = {"onnx/a.onnx": dense_net(103), "onnx/b.onnx": conv_net(103)}
    content = archive({name: model.SerializeToString() for name, model in files.items()})
    assert "onnx/a.onnx, onnx/b.onnx" in upload(daemon, content).problem(code="file_name_required")
    assert "c.onnx" in upload(daemon, content, "?file_name=c.onnx").problem(
        code="unknown_file_name"
    )
    ranks = [
        len(upload(daemon, content, f"?file_name={name}").expect(201).json["inputs"][0]["shape"])
        for name in ("onnx/a.onnx", "b.onnx")
    ]
    assert ranks == [2, 4]


def test_external_data_must_be_there_and_whole(daemon):
    graph, weights = with_external_data(dense_net())
    for content in (graph, archive({"model.onnx": graph})):
        assert "weights.bin" in upload(daemon, content).problem(code="missing_external_data")
    short = archive({"model.onnx": graph, "weights.bin": weights[:-1]})
    assert "truncated" in upload(daemon, short).problem(code="invalid_model")


@pytest.mark.parametrize("location", ["../weights.bin", "sub/../../weights.bin", "absolute"])
def test_external_data_cannot_leave_the_folder(daemon, tmp_path, location):
    outside = tmp_path / "weights.bin"
    graph, weights = with_external_data(
        dense_net(), str(outside) if location == "absolute" else location
    )
    outside.write_bytes(weights)
    for content in (graph, archive({"in/model.onnx": graph, "weights.bin": weights})):
        upload(daemon, content).problem(code="unsafe_external_data")


def short_weight():
    model = dense_net()
    model.graph.initializer[0].raw_data = bytes(8)
    return model


def one_node(op_type, *inputs, **attributes):
    g = Graph()
    y = g.op(op_type, g.input("x", [1, 4]), *inputs, **attributes)
    return g.model({y: [1, 4]})


def cycle():
    model = dense_net(sizes=(10, 10, 10))
    model.graph.node[0].input[0] = "logits"
    return model


BAD_UPLOADS = {
    "truncated": (lambda: conv_net().SerializeToString()[:5000], "truncated"),
    "noise": (lambda: np.random.default_rng(0).bytes(4000), "not an ONNX model"),
    "lfs-pointer": (lambda: b"version https://git-lfs.github.com/spec/v1\noid", "git lfs pull"),
    "checkpoint": (lambda: archive({"a/data.pkl": b"\x80\x02", "a/version": b"3"}), "PyTorch"),
    "short-weight": (short_weight, "weight1"),
    "unknown-operator": (lambda: one_node("Frobnicate"), "Frobnicate"),
    "undefined-tensor": (lambda: one_node("Add", "nowhere"), "nowhere"),
    "wrong-shapes": (lambda: one_node("MatMul", np.ones((5, 4))), "matmul1"),
    "cycle": (cycle, "acyclic"),
}


@pytest.mark.parametrize("name", BAD_UPLOADS)
def test_a_bad_upload_gets_its_cause(daemon, name):
    build, cause = BAD_UPLOADS[name]
    detail = upload(daemon, build()).problem()
    assert cause in detail
    assert "onnxruntime/core" not in detail


def test_a_model_that_kills_the_runtime_hurts_nothing_else(daemon):
    calibration = daemon.calibrate(dense_net(), samples(dense_net()))
    before = daemon.ranges(calibration)
    g = Graph()
    quotient = g.op("Div", np.int32([-(2**31)]), np.int32([-1]))
    y = g.op("Add", g.input("x", [1, 4]), g.op("Cast", quotient, to=TensorProto.FLOAT))
    response = upload(daemon, g.model({y: [1, 4]}))
    if response.status == 201:
        pytest.skip("this CPU does not trap on integer overflow")
    assert "SIGFPE" in response.problem()
    assert daemon.ranges(calibration) == before


def test_a_quantized_model_is_stored_but_not_calibrated(daemon):
    calibration = daemon.calibrate(dense_net(), samples(dense_net()))
    quantized = daemon.quantize(calibration, form="static").model
    refused = daemon.post("/v1/calibrations", {"model": daemon.upload_model(quantized)})
    assert "float model" in refused.problem(code="already_quantized")


def test_a_random_model_is_not_taken_for_a_wrong_preparation(daemon):
    g = Graph()
    x = g.input("x", ["N", 8])
    model = g.model({g.dense(g.op("Add", x, g.op("RandomNormalLike", x)), 8, 4): ["N", 4]})
    assert daemon.ranges(daemon.calibrate(model, samples(model)))["samples"] == 32

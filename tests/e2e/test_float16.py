"""Float16 and the target webgpu, as far as the CPU shows them. tests/webgpu runs the provider."""

from collections import Counter

import numpy as np
import onnx
import pytest
from builders import Graph, dense_net, run, samples, sqnr_db, transformer
from float16_traps import ROWS, TRAPS, branches, loud_stream, product, raw_columns
from harness import run_calibd
from llama import Llama

FP16 = {"target": "webgpu", "weights": "float16"}


def places(result, kind):
    [entry] = [entry for entry in result.report["passes"] if entry["name"] == "float16"]
    return {place["node"]: place for place in entry[kind]}


def operators(result):
    return Counter(node.op_type for node in onnx.load_from_string(result.model).graph.node)


def warnings(result):
    return {warning["code"] for warning in result.report["warnings"]}


@pytest.mark.parametrize("trap", TRAPS)
def test_the_result_holds_when_each_tensor_is_rounded(daemon, trap):
    model, fitted, judged = trap()
    result = daemon.quantize(daemon.calibrate(model, fitted), **FP16)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.report["float16"]["float16_products"] > 0
    scored = daemon.evaluate(job=result.job["id"], dataset=daemon.upload_dataset(judged))
    assert scored["sqnr_db"] > 35


def test_the_report_names_what_was_rescaled_and_what_stays_float32(daemon):
    model, fitted, _ = loud_stream()
    calibration = daemon.calibrate(model, fitted)
    result = daemon.quantize(calibration, **FP16)
    assert len(result.model) < 0.6 * model.ByteSize()
    for block in range(2):
        assert np.log2(places(result, "rescaled")[f"loud{block}"]["factor"]) in range(-14, 0)
        assert places(result, "float32")[f"stream{block}"]["peak"] > 65504
    assert daemon.quantize(calibration, **result.report["recipe"]).model == result.model


def test_a_long_weighted_mean_stays_float32(daemon):
    g = Graph()
    x = product(g, g.input("x", ["N", 300, 64]))
    weights = g.op("Softmax", g.op("MatMul", x, g.op("Transpose", x, perm=[0, 2, 1])))
    model = g.model({product(g, g.op("MatMul", weights, x, name="mean")): ["N", 300, 64]})
    result = daemon.quantize(daemon.calibrate(model, samples(model, 4)), **FP16)
    assert "too long" in places(result, "float32")["mean"]["reason"]


def test_a_branch_that_no_sample_took_stays_float32(daemon):
    model, fitted, _ = branches()
    result = daemon.quantize(daemon.calibrate(model, fitted), **FP16)
    assert places(result, "float32")["else_branch"]["reason"] == "no sample reached it"


def test_statistics_of_samples_that_are_not_replayed_steer_it(daemon):
    g = Graph()
    model = g.model({product(g, product(g, g.input("x", ROWS), name="first")): ROWS})
    calibration = daemon.calibrate(model, samples(model))
    assert not places(daemon.quantize(calibration, **FP16), "rescaled")
    shard = daemon.calibrate(model, {"x": samples(model, 2)["x"] * 8000})
    loud = daemon.get(f"/v1/calibrations/{shard}/statistics").body
    daemon.post(f"/v1/calibrations/{calibration}/statistics", data=loud).expect(200)
    assert "first" in places(daemon.quantize(calibration, **FP16), "rescaled")


def test_an_evaluation_shows_the_overflow_that_the_cpu_hides(daemon):
    def squared_and_back(dtype):
        g = Graph()
        x = g.op("Cast", g.input("x", ROWS), to=onnx.helper.np_dtype_to_tensor_dtype(dtype))
        large = g.op("Mul", x, np.array(1000, dtype))
        back = g.op("Sqrt", g.op("Mul", large, large))
        return g.model({g.op("Cast", back, to=onnx.TensorProto.FLOAT, out="y"): ROWS})

    exact, narrow = (squared_and_back(np.dtype(name)) for name in ("float32", "float16"))
    scored = daemon.evaluate(
        model=daemon.upload_model(narrow),
        reference=daemon.upload_model(exact),
        dataset=daemon.upload_dataset(samples(exact)),
    )
    assert scored["sqnr_db"] is None or scored["sqnr_db"] < 10


def test_a_chain_that_fits_has_a_cast_at_each_end_and_no_other(daemon):
    model = dense_net(sizes=(32, 64, 64, 32))
    result = daemon.quantize(daemon.calibrate(model, samples(model)), **FP16)
    assert operators(result) == {"Cast": 2, "Gemm": 3, "Relu": 2}
    assert result.report["check"]["latency"] is None
    assert warnings(result) == {"not_timed"}


@pytest.mark.parametrize("target", ["cpu", "openvino", "tensorrt", "webgpu"])
def test_without_data_only_weights_become_float16(daemon, target):
    model = transformer(width=64, opset=17)
    result = daemon.quantize(daemon.calibrate(model), target=target, weights="float16")
    assert len(result.model) < 0.56 * model.ByteSize()
    assert not result.report["float16"]["float16_products"]
    assert ("float32_arithmetic" in warnings(result)) == (target == "webgpu")
    data = samples(model)
    assert sqnr_db(run(model, data)["hidden"], run(result.model, data)["hidden"]) > 60


@pytest.mark.parametrize(
    ("target", "weights"), [("cpu", "int4"), ("cpu", "int8"), ("tensorrt", "int8")]
)
def test_other_targets_compute_in_float16_on_quantized_weights(daemon, target, weights):
    model = dense_net(sizes=(64, 64, 32))
    calibration = daemon.calibrate(model, samples(model))
    result = daemon.quantize(calibration, target=target, weights=weights, activations="float16")
    onnx.checker.check_model(result.model, full_check=True)
    assert result.report["float16"]["float16_products"] == 2
    assert result.report["check"]["sqnr_db"] > (35 if weights == "int8" else 14)


def test_without_data_tiny_weights_for_one_input_stay_float32(daemon):
    model, _, judged = raw_columns()
    result = daemon.quantize(daemon.calibrate(model), weights="float16")
    assert sqnr_db(*(run(it, judged).popitem()[1] for it in (model, result.model))) > 60


def test_a_scope_keeps_a_layer_and_its_weight_in_float32(daemon):
    model = dense_net(sizes=(32, 64, 32))
    calibration = daemon.calibrate(model, samples(model))
    result = daemon.quantize(calibration, **FP16, ignored_scope={"names": ["gemm2"]})
    graph = onnx.load_from_string(result.model).graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    weights = {node.name: types[node.input[1]] for node in graph.node if node.op_type == "Gemm"}
    assert weights == {"gemm1": onnx.TensorProto.FLOAT16, "gemm2": onnx.TensorProto.FLOAT}


@pytest.fixture(scope="module")
def decoder(daemon):
    llama = Llama(blocks=1, width=64, vocabulary=128)
    return daemon.calibrate(llama.build(), {"input_ids": llama.prompts(32, 16)})


@pytest.mark.parametrize(("cache", "dtype"), [("float", "FLOAT"), ("float16", "FLOAT16")])
def test_a_decoder_gets_packed_operators_and_the_cache_that_is_asked_for(
    daemon, decoder, cache, dtype
):
    result = daemon.quantize(decoder, target="webgpu", cache=cache)
    found, graph = operators(result), onnx.load_from_string(result.model).graph
    assert found["MatMulNBits"] == 8 and found["GatherBlockQuantized"] == 1
    assert not found.keys() & {"DequantizeLinear", "QuantizeLinear", "Sum"}
    types = [port.type.tensor_type.elem_type for port in [*graph.output, *graph.input[1:]]]
    assert types == [onnx.TensorProto.FLOAT] + [getattr(onnx.TensorProto, dtype)] * 4
    held_out = daemon.upload_dataset({"input_ids": np.arange(64).reshape(4, 16)})
    assert daemon.evaluate(job=result.job["id"], dataset=held_out)["sqnr_db"] > 25


def test_four_bits_reach_the_layers_in_a_last_branch(daemon):
    model, fitted, _ = branches()
    recipe = {"target": "webgpu", "weights": "int4", "rounding": "sequential"}
    assert (
        daemon.quantize(daemon.calibrate(model, fitted), **recipe).report["check"]["sqnr_db"] > 14
    )


def test_a_tied_table_is_stored_once(daemon, decoder):
    result = daemon.quantize(decoder, **FP16)
    shapes = [sorted(it.dims) for it in onnx.load_from_string(result.model).graph.initializer]
    assert shapes.count([64, 128]) == 1
    assert result.report["check"]["sqnr_db"] > 40


def test_a_size_budget_mixes_four_and_eight_bits(daemon, decoder):
    ends = [daemon.quantize(decoder, target="webgpu", weights=bits) for bits in ("int4", "int8")]
    most = sum(len(end.model) for end in ends) // 2
    result = daemon.quantize(decoder, target="webgpu", size={"max_bytes": most})
    assert len(result.model) <= most
    four, mixed, eight = (r.report["check"]["sqnr_db"] for r in (ends[0], result, ends[1]))
    assert four < mixed < eight
    sizes = [point["size_bytes"] for point in result.report["frontier"]]
    assert min(sizes) < most < max(sizes)
    assert {point["speedup"] for point in result.report["frontier"]} == {None}


@pytest.mark.parametrize(
    ("recipe", "field"),
    [
        ({"target": "webgpu", "activations": "int8"}, "activations"),
        ({"target": "webgpu", "method": "percentile"}, "activations"),
        ({"target": "webgpu", "form": "static"}, "form"),
        ({"target": "webgpu", "operators": "standard"}, "operators"),
        ({"target": "qnn", "weights": "float16"}, "weights"),
        ({"weights": "float16", "activations": "int8"}, "activations"),
        ({"weights": {"dtype": "float16", "group_size": 32}}, "weights"),
        ({"layers": {"gemm1": {"weights": "float16"}}}, "weights"),
        ({"overrides": {"input": {"dtype": "float16"}}}, "dtype"),
        ({"cache": "float16"}, "cache"),
    ],
)
def test_what_cannot_go_together_is_refused(daemon, dense, recipe, field):
    problem = daemon.failure(daemon.start_quantize(dense.calibration, **recipe))
    assert problem["code"] == "invalid_field" and field in problem["detail"]


@pytest.mark.parametrize(
    ("file", "cause"),
    [("missing.so", "No such file"), (np._core._multiarray_umath.__file__, "CreateEpFactories")],
    ids=["missing", "another-library"],
)
def test_a_file_that_is_no_provider_stops_the_daemon_at_once(tmp_path, file, cause):
    done = run_calibd(
        "serve", "--listen", "127.0.0.1:0", "--data-dir", tmp_path, "--provider", file
    )
    assert done.returncode != 0
    assert "provider" in done.stderr and file in done.stderr and cause in done.stderr

"""Choosing ONNX Runtime at start, and what must not depend on the choice."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from builders import Graph, conv_net, dense_net, run, samples, sqnr_db, transformer
from decoders import built_decoder, prompts
from harness import ROOT, Daemon, run_calibd

OLDEST = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
NEWEST = ROOT / os.environ.get("DEPS", ".deps") / "onnxruntime-newest/libonnxruntime.so.1"
needs_newest = pytest.mark.skipif(not NEWEST.exists(), reason="set-up fetched no newer runtime")


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    # The flag wins over the variable.
    folder = tmp_path_factory.mktemp("oldest")
    started = Daemon(folder, "--runtime", OLDEST, env={"CALIBD_RUNTIME": "missing.so"}).start()
    yield started
    started.kill()


@pytest.fixture(scope="module")
def newest(tmp_path_factory):
    started = Daemon(tmp_path_factory.mktemp("newest"), env={"CALIBD_RUNTIME": ""}).start()
    yield started
    started.kill()


@pytest.mark.parametrize("pads", [[0] * 4, [1, 0, 1, 0]])
def test_a_pool_is_judged_as_it_is_defined_when_its_opset_is_raised(oldest, pads):
    g = Graph()
    x = g.op("Relu", g.conv(g.input("x", ["N", 32, 7, 7]), 32, 64))
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": pads}
    y = g.op("AveragePool", x, ceil_mode=1, count_include_pad=1, **window)
    model = g.model({y: ["N", 64, "H", "W"]})
    calibration = oldest.calibrate(model, samples(model, 8))
    result = oldest.quantize(calibration, activations="float", weights="int6")
    assert onnx.load_from_string(result.model).opset_import[0].version >= 19
    assert result.report["check"]["sqnr_db"] > 28


def test_padded_prompts_give_the_same_ranges_each_time(oldest):
    found = [
        oldest.ranges(oldest.calibrate(built_decoder(), prompts(length=48)), method="minmax")
        for _ in range(3)
    ]
    assert found[0]["ranges"] == found[1]["ranges"] == found[2]["ranges"]


def test_padding_that_fused_attention_cannot_skip_is_refused(oldest):
    data = prompts()
    data["attention_mask"][9] = [0] + [1] * 11
    problem = oldest.failure(oldest.start_fit(oldest.calibrate(built_decoder()), data))
    assert problem["code"] == "left_padding"
    assert "'attention_mask' has padding before real tokens in batch 10" in problem["detail"]


def test_the_log_the_fit_and_the_report_name_the_runtime(oldest):
    calibration = oldest.calibrate(dense_net())
    fit = oldest.fit(calibration, samples(dense_net()))["result"]
    stored = oldest.get(f"/v1/calibrations/{calibration}/fits/{fit['fit']}").json
    report = oldest.quantize(calibration).report
    for record in (oldest.log()[0], fit, stored, report["versions"], report["fits"][0]):
        assert record["onnxruntime"] == onnxruntime.__version__


@needs_newest
def test_the_default_is_the_newest(newest):
    assert str(NEWEST.resolve()) in Path(f"/proc/{newest.process.pid}/maps").read_text()


@pytest.mark.parametrize(
    ("file", "cause"),
    [("missing.so", "No such file"), (__file__, "ELF"), (np._core._multiarray_umath.__file__, "")],
    ids=["missing", "text", "another-library"],
)
def test_a_file_that_is_no_runtime_stops_the_daemon_at_once(tmp_path, file, cause):
    serve = ["serve", "--listen", "127.0.0.1:0", "--data-dir", tmp_path / "data"]
    for done in (
        run_calibd(*serve, f"--runtime={file}"),
        run_calibd(*serve, env=os.environ | {"CALIBD_RUNTIME": file}),
    ):
        assert done.returncode != 0
        assert file in done.stderr and cause in done.stderr and "--runtime" in done.stderr
    assert not (tmp_path / "data").exists()


def test_the_command_line_takes_a_relative_path(tmp_path):
    (tmp_path / "mine.so").symlink_to(OLDEST)
    onnx.save(dense_net(), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **samples(dense_net()))
    common = ["model.onnx", "data.npz", "-o", "out", "--runtime", "mine.so"]
    assert run_calibd("fit", *common, cwd=tmp_path).returncode == 0
    assert run_calibd("quantize", *common, "--report", "report", cwd=tmp_path).returncode == 0
    assert f'"{onnxruntime.__version__}"' in (tmp_path / "report").read_text()
    remote = run_calibd("quantize", *common, "--url", "http://127.0.0.1:1", cwd=tmp_path)
    assert remote.returncode == 2 and "its own runtime" in remote.stderr


@pytest.mark.parametrize(("opset", "ceiling"), [(26, "opset 25"), (28, "IR version 13")])
def test_a_model_that_is_too_new_is_told_the_ceiling(oldest, opset, ceiling):
    detail = oldest.post("/v1/models", data=dense_net(opset=opset)).problem(422)
    assert f"up to {ceiling}" in detail and onnxruntime.__version__ in detail
    assert "--runtime" in detail


@needs_newest
@pytest.mark.parametrize("opset", [26, 27, 28])
@pytest.mark.parametrize("build", [conv_net, transformer])
def test_todays_onnx_is_quantized_as_the_older_is(newest, build, opset):
    data = samples(build())
    quantized = newest.quantize(newest.calibrate(build(opset=opset), data), mode="int8_mixed")
    model = onnx.load_from_string(quantized.model)
    onnx.checker.check_model(model, full_check=True)
    assert model.opset_import[0].version == min(opset, 27)
    # These operators did not change, so the older runtime of the tests can be the judge.
    model.ir_version, model.opset_import[0].version = 10, 21
    (expected,), (actual,) = run(build(opset=21), data).values(), run(model, data).values()
    assert 25 < sqnr_db(expected, actual) < 80


@needs_newest
def test_a_model_that_needs_opset_28_keeps_it(newest):
    g = Graph(opset=28)
    x = g.op("SpaceToDepth", g.input("x", ["N", 2, 8, 8]), blocksize=2, mode="CRD")
    model = g.model({g.conv(x, 8, 8, out="y"): ["N", 8, 4, 4]})
    # The first fit compares the prepared model with the original.
    assert newest.ranges(newest.calibrate(model, samples(model)))["samples"] == 32


@needs_newest
@pytest.mark.parametrize("build", [conv_net, transformer])
def test_statistics_merge_whichever_runtime_made_them(oldest, newest, build):
    pair = [
        (daemon, daemon.calibrate(build(), samples(build(), seed=seed)))
        for seed, daemon in enumerate((oldest, newest))
    ]
    exports = [daemon.get(f"/v1/calibrations/{id_}/statistics").body for daemon, id_ in pair]
    for (daemon, id_), export in zip(pair, reversed(exports), strict=True):
        daemon.post(f"/v1/calibrations/{id_}/statistics", data=export).expect(200)
        assert daemon.ranges(id_)["samples"] == 64


def test_a_float16_model_may_cast_to_its_own_type(oldest):
    g = Graph(dtype=np.float16)
    same = g.op("Cast", g.dense(g.input("x", ["N", 8]), 8, 8), to=onnx.TensorProto.FLOAT16)
    model = g.model({g.dense(g.op("Relu", same), 8, 8, out="y"): ["N", 8]})
    data = samples(model)
    quantized = oldest.quantize(oldest.calibrate(model, data))
    assert sqnr_db(run(model, data)["y"], run(quantized.model, data)["y"]) > 25

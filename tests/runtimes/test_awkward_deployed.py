"""Each awkward model in the newest ONNX Runtime, in OpenVINO and in the QNN simulator."""

import pytest
from awkward import CASES
from awkward_judge import assert_acceptable, assert_close, assert_sound, worst_sqnr_db
from builders import run, samples
from runtimes import SOC_WITH_FLOAT16, WITHOUT_VNNI, Qnn, run_openvino
from test_any_weight import BUILDS
from test_awkward import RECIPES
from test_target_rules import MISCOMPUTED, around

# Cases with an operator that the NPU has no integer form of, or that runs a nested graph.
PARTLY_ON_THE_CPU = {
    "gemm_with_a_computed_bias",
    "branch_that_no_sample_takes",
    "weight_shared_with_a_branch",
    "branch_inside_a_loop",
    "scan_body",
    "resize_to_a_size_computed_in_float",
}


@pytest.fixture(params=CASES)
def name(request):
    return request.param


@pytest.fixture
def quantize(daemon, name):
    calibration = daemon.calibrate(CASES[name].build(), CASES[name].data(seed=1))
    return lambda **recipe: daemon.quantize(calibration, **recipe)


def test_onnxruntime(name, quantize):
    for recipe in RECIPES:
        assert_acceptable(CASES[name], recipe, quantize(**recipe).model)


def test_openvino(name, quantize):
    case, content = CASES[name], quantize(target="openvino").model
    assert_sound(case, content, static=True)
    assert_close(case, run_openvino(content, case.data(seed=2)), full_weights=False)


@pytest.mark.skipif(not WITHOUT_VNNI, reason="only kernels without VNNI saturate")
@pytest.mark.parametrize("name", ["products_that_saturate_16_bits"])
def test_openvino_saturates_where_the_report_warns(name, quantize):
    case, result = CASES[name], quantize(target="openvino", weights={"reduce_range": False})
    assert "saturates_without_vnni" in {warning["code"] for warning in result.report["warnings"]}
    unseen = case.data(seed=2)
    assert worst_sqnr_db(run(case.build(), unseen), run_openvino(result.model, unseen)) < 20


def test_qnn(name, quantize):
    case, result = CASES[name], quantize(target="qnn")
    assert_sound(case, result.model, static=True)
    warnings, unseen = {warning["code"] for warning in result.report["warnings"]}, case.data(seed=2)
    chip = {"soc_model": SOC_WITH_FLOAT16} if "float_on_npu" in warnings else {}
    npu = Qnn(result.model, unseen, **chip)
    assert_close(case, npu.run(unseen), full_weights=False)
    assert not npu.cpu_operators or name in PARTLY_ON_THE_CPU


@pytest.mark.parametrize("operator", MISCOMPUTED)
def test_qnn_leaves_what_it_gets_wrong_to_the_cpu(daemon, operator):
    model = around(operator)
    result = daemon.quantize(daemon.calibrate(model, samples(model)), target="qnn")
    unseen = samples(model, 4, seed=2)
    npu = Qnn(result.model, unseen, soc_model=SOC_WITH_FLOAT16)
    assert "Scan" in npu.cpu_operators and "Conv" not in npu.cpu_operators
    assert worst_sqnr_db(run(model, unseen), npu.run(unseen)) > 30


@pytest.mark.parametrize("build", BUILDS)
def test_any_weight_shrinks_for_openvino_and_qnn(daemon, build):
    model, unseen = build(), samples(build(), 1, seed=2)
    calibration, expected = daemon.calibrate(model, samples(model)), run(model, unseen)
    for_openvino, for_qnn = (
        daemon.quantize(calibration, target=target).model for target in ("openvino", "qnn")
    )
    assert len(for_openvino) < 0.35 * model.ByteSize() and len(for_qnn) < 0.55 * model.ByteSize()
    assert worst_sqnr_db(expected, run_openvino(for_openvino, unseen)) > 25
    npu = Qnn(for_qnn, unseen, soc_model=SOC_WITH_FLOAT16)
    assert worst_sqnr_db(expected, npu.run(unseen)) > 25

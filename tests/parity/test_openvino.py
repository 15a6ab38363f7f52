"""What `target: openvino` gives, compiled and run by OpenVINO."""

import openvino as ov
import pytest
from builders import conv_net, dense_net, run, samples, sqnr_db, transformer


@pytest.mark.parametrize(
    ("build", "mode"),
    [
        (conv_net, "auto"),
        (conv_net, "int8_sym"),
        (dense_net, "int8_mixed"),
        (transformer, "int8_transformer"),
    ],
)
def test_layers_run_in_integers_and_agree(daemon, tmp_path, build, mode):
    model = build()
    result = daemon.quantize(daemon.calibrate(model, samples(model)), target="openvino", mode=mode)
    (tmp_path / "model.onnx").write_bytes(result.model)
    compiled = ov.Core().compile_model(
        tmp_path / "model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )

    kernels = [op.get_rt_info() for op in compiled.get_runtime_model().get_ordered_ops()]
    precisions = [
        info["runtimePrecision"].astype(str)
        for info in kernels
        if info["layerType"].astype(str) in ("Convolution", "FullyConnected")
    ]
    assert precisions and set(precisions) <= {"u8", "i8"}

    unseen = samples(model, seed=2)
    (expected,), (simulated,) = (
        run(model, unseen).values(),
        run(result.model, unseen, False).values(),
    )
    assert sqnr_db(expected, compiled(unseen)[0]) > max(sqnr_db(expected, simulated) - 3, 20)

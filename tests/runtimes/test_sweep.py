"""Target by type by kind of layer: each runs in its runtime as reported, or is refused."""

import functools

import numpy as np
import pytest
from awkward_judge import worst_sqnr_db
from builders import Graph, run, samples, transformer

IMAGE, ROWS = ["N", 8, 6, 6], ["N", 3, 128]
REFUSALS = ("invalid_field", "unsupported_export", "nothing_to_quantize")
SLACK_DB = 3
CEILING_DB = 50  # beyond this, a runtime's own approximations show


def with_outlier(g, x):
    """One channel is a hundred times the others, and its weights a hundredth."""
    gains = np.r_[100.0, np.ones(127)]
    weight = g.rng.standard_normal((128, 16)) / np.r_[1e4, np.ones(127)][:, None]
    return g.op("MatMul", g.op("Mul", x, gains), weight)


def shared_gemms(g, x):
    weight = g.weight(128, 128, scale=0.1)
    return g.op("Gemm", g.op("Relu", g.op("Gemm", x, weight, transB=1)), weight)


def transposed(groups):
    return lambda g, x: g.op(
        "ConvTranspose",
        x,
        g.weight(8, 8 // groups, 2, 2),
        g.weight(8),
        group=groups,
        strides=[2, 2],
    )


def tiny_filters(g, x):
    """A bias that int32 cannot hold at the product of the scales."""
    weight = (
        g.rng.standard_normal((8, 8, 1, 1)) * np.r_[1e-9, 1e-9, np.ones(6)][:, None, None, None]
    )
    return g.conv(g.op("Conv", x, weight, g.weight(8, scale=4)), 8, 8)


KINDS = {
    "conv": (IMAGE, lambda g, x: g.conv(g.op("Relu", g.conv(x, 8, 8)), 8, 8, kernel=1)),
    "depthwise": (IMAGE, lambda g, x: g.conv(g.conv(x, 8, 8, group=8), 8, 8, group=2)),
    "large-bias": (IMAGE, tiny_filters),
    "transposed": (IMAGE, transposed(1)),
    "grouped-transposed": (IMAGE, transposed(2)),
    "depthwise-transposed": (IMAGE, transposed(8)),
    "gemm": (["N", 128], lambda g, x: g.dense(g.op("Relu", g.dense(x, 128, 128)), 128, 16)),
    "shared-gemm": (["N", 128], shared_gemms),
    "matmul": (ROWS, lambda g, x: g.linear(g.linear(x, 128, 128), 128, 16)),
    "outlier": (ROWS, with_outlier),
    "transformer": None,
}
TYPES = [
    {},
    *({"activations": a} for a in ("uint8", "int8", "uint16", "int16", "dynamic", "float")),
    *({"weights": w} for w in ("uint8", "int16", "int4", "uint4", "int2")),
    {"weights": {"symmetric": False}},
    {"weights": {"dtype": "uint8", "symmetric": True}},
    {"activations": "uint8", "weights": "uint8"},
    {"weights": {"per_channel": False}},
    {"weights": {"per_channel": True}},
    {"weights": {"group_size": 4}},
    {"weights": {"symmetric": False, "per_channel": True}},
    {"elementwise": "whole_graph", "activations": "uint8"},
    {"fold_quantize": False},
    {"activations": {"per_channel": True}},
    {"activations": "int8", "weights": "int4"},
    {"activations": "uint16", "weights": "int16"},
    {"activations": "float", "weights": "int4"},
    {"activations": "float", "weights": {"dtype": "int4", "group_size": 64}},
    {"activations": "float", "weights": {"group_size": 4}},
    *(
        {"activations": f"float8_{f}", "weights": f"float8_{f}"}
        for f in ("e4m3fn", "e4m3fnuz", "e5m2")
    ),
]


def run_as_deployed(target, result, arrays):
    model, warnings = result.model, {warning["code"] for warning in result.report["warnings"]}
    if target in ("openvino", "qnn"):
        import runtimes  # its packages are only in the environment of the newest runtime

        if target == "openvino":
            return runtimes.run_openvino(model, arrays, "rounds_activations" in warnings)
        return runtimes.Qnn(model, arrays, soc_model=runtimes.SOC_WITH_FLOAT16).run(arrays)
    # TensorRT needs a GPU, so what is run for it is the arithmetic that ONNX defines.
    fused = target in ("cpu", "fbgemm") or not (
        target == "tensorrt" or "saturates_here" in warnings
    )
    return run(model, arrays, fused)


def run_singly(target, result, arrays):
    feeds = [dict(zip(arrays, rows, strict=True)) for rows in zip(*arrays.values(), strict=True)]
    parts = [run_as_deployed(target, result, {k: v[None] for k, v in f.items()}) for f in feeds]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@functools.cache
def calibrated(daemon, kind, count):
    if KINDS[kind]:
        g, (shape, build) = Graph(opset=17), KINDS[kind]
        model = g.model({build(g, g.input("x", shape)): None})
    else:
        model = transformer(opset=17)
    unseen = samples(model, 32, seed=2)
    return daemon.calibrate(model, samples(model, count)), unseen, run(model, unseen)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "target", ["cpu", "vnni", "fbgemm", "qnnpack", "tensorrt", "openvino", "qnn"]
)
def test_the_report_holds(daemon, target, kind):
    faults = []
    for types in TYPES:
        # A range for each channel needs more samples, or the report warns that it is too hopeful.
        count = 2048 if types == {"activations": {"per_channel": True}} else 128
        calibration, data, expected = calibrated(daemon, kind, count)
        # A dynamic scale is the whole batch's, and the check takes one sample at a time.
        runner = run_singly if types == {"activations": "dynamic"} else run_as_deployed
        # The report must hold for a poor result too.
        require = {"min_sqnr_db": -100} if types else {}
        answer = daemon.start_quantize(calibration, target=target, require=require, **types)
        job = daemon.wait(answer) if answer.status == 202 else {"error": answer.json}
        if job["error"]:
            print("refused", target, kind, types, job["error"]["detail"])
            if not types or job["error"]["code"] not in REFUSALS:
                faults.append(f"{types}: {job['error']['detail']}")
            continue
        result = daemon.download(job)
        reported = result.report["check"]["sqnr_db"]
        try:
            real = worst_sqnr_db(expected, runner(target, result, data))
        except Exception as error:  # the runtimes' errors have no narrower base in common
            faults.append(f"{types}: {' '.join(repr(error).split())[:300]}")
            continue
        print(f"ran {target} {kind} {types}: {reported:.1f} dB reported, {real:.1f} dB real")
        if not abs(min(real, CEILING_DB) - min(reported, CEILING_DB)) <= SLACK_DB:
            faults.append(f"{types}: {reported:.1f} dB reported, {real:.1f} dB real")
    assert not faults, "\n".join(faults)

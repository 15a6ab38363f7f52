"""The check and evaluations on models that a plain comparison of outputs would misjudge."""

import json

import numpy as np
import onnx
import pytest
from builders import Graph, dense_net, run, samples, sqnr_db
from decoders import (
    VOCABULARY,
    built_decoder,
    decoder,
    empty_cache,
    log_softmax,
    merged_decoder,
    prompts,
)
from harness import run_calibd
from onnx import TensorProto, helper
from test_evaluations import evaluate, perturbed

PLAIN = {"method": "minmax", "rounding": "nearest", "bias_correction": "none"}


def check_and_evaluation(daemon, model, data, fit=None, **recipe):
    result = daemon.quantize(daemon.calibrate(model, data, **(fit or {})), **recipe)
    dataset = daemon.upload_dataset(data)
    evaluation = daemon.evaluate(job=result.job["id"], dataset=dataset, fit=fit or {})
    return result, result.report["check"], evaluation


def integrator():
    """Its state forgets slowly, so a rounded weight does more harm with every step."""
    g = Graph()
    memory = 0.995 * np.linalg.qr(g.rng.standard_normal((16, 16)))[0]
    kept = g.op("MatMul", g.input("state", [1, 16]), memory)
    return g.model({g.op("Add", kept, g.input("x", [1, 16]), out="next"): [1, 16]})


def test_the_check_runs_each_model_on_its_own_state(daemon):
    steps = np.random.default_rng(0).standard_normal((1200, 16)).astype(np.float32)
    fit = {"carry": {"state": "next"}}
    recipe = PLAIN | {"require": {"min_sqnr_db": -100}}
    _, check, evaluation = check_and_evaluation(daemon, integrator(), {"x": steps}, fit, **recipe)
    assert check["samples"] == 1200
    assert check["sqnr_db"] == pytest.approx(evaluation["sqnr_db"], abs=0.01)
    assert check["sqnr_db"] < 25  # one step from the float model's state gives about 40


def noisy(op_type):
    g = Graph(opset=17)
    hidden = g.dense(g.input("x", ["N", 16]), 16, 64)
    drawn = {
        "RandomNormalLike": lambda: g.op(op_type, hidden, mean=1.0, scale=2.0),
        "RandomUniformLike": lambda: g.op(op_type, hidden, low=-3.0, high=5.0),
        "RandomNormal": lambda: g.op(op_type, shape=[1, 64], mean=1.0, scale=2.0),
        "Bernoulli": lambda: g.op(op_type, g.op("Add", g.op("Mul", hidden, 0.0), 0.25)),
        "Dropout": lambda: g.op(op_type, g.op("Add", g.op("Mul", hidden, 0.0), 1.0), 0.5, True),
        "Multinomial": lambda: g.op(
            "Cast", g.op(op_type, np.log([[0.75, 0.25]]), sample_size=64), to=TensorProto.FLOAT
        ),
    }[op_type]()
    both = g.op("Concat", hidden, g.op("Identity", drawn, out="drawn"), axis=1)
    return g.model({g.dense(both, 128, 32, out="y"): ["N", 32]})


@pytest.mark.parametrize(
    ("op_type", "mean", "deviation"),
    [
        ("RandomNormalLike", 1, 2),
        ("RandomUniformLike", 1, 8 / 12**0.5),
        ("RandomNormal", 1, 2),
        ("Bernoulli", 0.25, 0.1875**0.5),
        ("Dropout", 1, 1),
        ("Multinomial", 0.25, 0.1875**0.5),
    ],
)
def test_random_operators_draw_alike_for_both_models(daemon, op_type, mean, deviation):
    model = noisy(op_type)
    data, fit = samples(model, 64), {"batch_size": 1}
    first, check, evaluation = check_and_evaluation(daemon, model, data, fit)
    assert min(check["sqnr_db"], evaluation["sqnr_db"]) > 30
    assert daemon.quantize(daemon.calibrate(model, data, **fit)).model == first.model

    # The draws keep their distribution, as the distance from two constants shows.
    def power_around(value):
        g = Graph()
        zeros = g.op("Mul", g.dense(g.input("x", ["N", 16]), 16, 64), 0.0)
        constant = g.model({g.op("Add", zeros, float(value), out="drawn"): ["N", 64]})
        return evaluate(daemon, exposed, constant, data, fit=fit, metric="sqnr")["drop"] * value**2

    exposed = noisy(op_type)
    exposed.graph.output[0].CopyFrom(helper.make_tensor_value_info("drawn", 1, None))
    for value in (mean, -mean):
        assert power_around(value) == pytest.approx(deviation**2 + (value - mean) ** 2, rel=0.1)


def box_head(score_shift):
    """Four channels of pixels and six of scores for 500 anchors."""
    g = Graph()
    boxes = g.op("Mul", g.input("boxes", ["N", 4, 500]), 200.0)
    scores = g.op("Sigmoid", g.op("Add", g.input("logits", ["N", 6, 500]), score_shift))
    return g.model({g.op("Concat", boxes, scores, axis=1, out="head"): ["N", 10, 500]})


def test_boxes_do_not_hide_the_error_of_scores(daemon):
    data = samples(box_head(0.0), 8)
    expected, actual = (run(box_head(shift), data)["head"] for shift in (0.0, 0.5))
    result = evaluate(daemon, box_head(0.5), box_head(0.0), data)
    parts = result["outputs"]["head"]["parts"]
    assert sqnr_db(expected, actual) > 60
    assert (parts["large"]["channels"], parts["scores"]["channels"]) == (4, 6)
    assert result["sqnr_db"] == pytest.approx(sqnr_db(expected[:, 4:], actual[:, 4:]), abs=0.01)
    assert result["quality_db"] < 20


def test_a_weak_feature_is_not_a_part(daemon):
    def features(shift):
        g = Graph()
        gains = np.where(np.arange(64) == 20, 0.01, 1.0)
        scaled = g.op("Mul", g.input("x", ["N", 64]), gains)
        return g.model({g.op("Add", scaled, shift, out="y"): ["N", 64]})

    result = evaluate(daemon, features(0.01), features(0.0), samples(features(0.0), 64))
    assert "parts" not in result["outputs"]["y"] and result["sqnr_db"] > 35


def text_mask(shift=0, rows=128):
    g = Graph()
    moved = g.op("Gather", g.input("x", ["N", 1, 128, 128]), np.roll(np.arange(128), shift), axis=2)
    kept = (np.arange(128) < rows).astype(np.float32)[:, None]
    return g.model({g.op("Mul", moved, kept, out="map"): ["N", 1, 128, 128]})


def test_a_mask_is_judged_by_its_areas(daemon):
    lines = np.zeros((4, 1, 128, 128), np.float32)
    for top in (10, 50, 90):
        lines[..., top : top + 14, 8:120] = 1
    moved = evaluate(daemon, text_mask(shift=1), text_mask(), {"x": lines})
    assert moved["metric"] == "threshold_agreement"
    assert moved["sqnr_db"] < 10 and moved["quality_db"] > 20
    assert evaluate(daemon, text_mask(rows=80), text_mask(), {"x": lines})["quality_db"] < 15


def synthesiser(length, pitch=1.0):
    """A tone that rises and swells over `length` values, at a pitch that the tokens set."""
    g = Graph()
    tokens = g.op("Cast", g.input("tokens", [1, 4], np.int64), to=TensorProto.FLOAT)
    level = g.op("Add", g.op("Mul", g.op("ReduceMean", tokens, axes=[1]), 0.002), 0.1)
    time = np.linspace(0, 1, length)
    wave = g.op("Sin", g.op("Mul", level, pitch * np.cumsum(1 + time)))
    return g.model({g.op("Mul", wave, np.sin(3 * np.pi * time) ** 2, out="wave"): [1, "length"]})


def test_speech_of_another_length_is_compared_by_its_spectrum(daemon):
    reference = synthesiser(24000)
    data = samples(reference, 4)
    slower = evaluate(daemon, synthesiser(24512), reference, data)
    assert slower["metric"] == "spectral"
    assert slower["score"] > 25
    assert evaluate(daemon, synthesiser(24512, pitch=3.0), reference, data)["quality_db"] < 15
    assert evaluate(daemon, synthesiser(48000), reference, data)["quality_db"] < 15


def test_a_list_that_lost_one_row_keeps_the_others(daemon):
    def detections(rows):
        g = Graph()
        chosen = g.op("Gather", g.input("x", [1, 40, 4]), np.array(rows), axis=1, out="found")
        return g.model({chosen: [1, "rows", 4]})

    every = detections(range(40))
    data = samples(every, 4)
    assert evaluate(daemon, detections(range(1, 40)), every, data)["sqnr_db"] > 14
    assert evaluate(daemon, detections(range(20)), every, data)["sqnr_db"] < 6


def test_sequences_of_maps_are_judged(daemon):
    def pipeline(model):
        model = type(model).FromString(model.SerializeToString())
        zip_map = helper.make_node(
            "ZipMap", ["logits"], ["maps"], domain="ai.onnx.ml", classlabels_int64s=range(10)
        )
        model.graph.node.append(zip_map)
        model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
        value = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
        kind = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, value))
        model.graph.output[0].CopyFrom(helper.make_value_info("maps", kind))
        return model

    reference = dense_net()
    model, data = perturbed(reference), samples(reference)
    result = evaluate(daemon, pipeline(model), pipeline(reference), data, fit={"batch_size": 5})
    expected, actual = (run(m, data)["logits"] for m in (reference, model))
    assert result["outputs"]["maps"]["sqnr_db"] == pytest.approx(
        sqnr_db(expected, actual), abs=0.01
    )
    assert (
        daemon.quantize(daemon.calibrate(pipeline(reference), data)).report["check"]["sqnr_db"] > 25
    )


def test_padding_cannot_be_the_start_of_a_span(daemon):
    def reader(padding_shift):
        g = Graph()
        mask = g.op("Cast", g.input("attention_mask", ["N", 12], np.int64), to=TensorProto.FLOAT)
        shift = g.op("Mul", g.op("Sub", 1.0, mask), padding_shift)
        return g.model({g.op("Add", g.input("x", ["N", 12]), shift, out="start_logits"): ["N", 12]})

    result = evaluate(daemon, reader(50.0), reader(0.0), samples(reader(0.0)))
    assert (result["metric"], result["score"], result["sqnr_db"]) == ("top1", 1, 200)


def test_a_decoder_is_judged_on_its_logits(daemon):
    reference = decoder()
    model, data = perturbed(reference, 0.2), prompts()
    expected, actual = (
        log_softmax(run(m, data | empty_cache(16))["logits"]) for m in (reference, model)
    )
    real = data["attention_mask"] == 1
    kl = (np.exp(expected) * (expected - actual)).sum(-1)[real].mean()
    before, after = (
        np.exp(
            -np.take_along_axis(p[:, :-1], data["input_ids"][:, 1:, None], 2)[real[:, 1:]].mean()
        )
        for p in (expected, actual)
    )
    stored = data | empty_cache(16)
    result = evaluate(daemon, model, reference, stored, fit={"batch_size": 5})
    assert (result["metric"], list(result["outputs"])) == ("kl", ["logits"])
    assert (result["score"], result["drop"]) == pytest.approx((kl, kl), rel=1e-3)
    assert result["latency"]["tokens"] == 12 and result["latency"]["decode"]["float_ms"] > 0
    result = evaluate(daemon, model, reference, stored, metric="perplexity")
    assert (result["reference_score"], result["score"]) == pytest.approx((before, after), rel=1e-4)
    assert result["drop"] == pytest.approx(after - before, rel=1e-2)


@pytest.mark.parametrize("metric", ["kl", "perplexity"])
def test_a_decoders_metrics_serve_as_budgets(daemon, metric):
    data = prompts() | empty_cache(16)
    calibration, dataset = daemon.calibrate(decoder(), data), daemon.upload_dataset(data)
    recipe = {"form": "static", "activations": "float", "weights": "int4", "rounding": "nearest"}
    recipe["ignored_scope"] = {"types": ["Gather"]}
    job = daemon.quantize(calibration, **recipe).job["id"]
    free = daemon.evaluate(job=job, dataset=dataset, metric=metric)["drop"]
    budget = {"dataset": dataset, "metric": metric, "max_drop": free / 2}
    held = daemon.quantize(calibration, **recipe, accuracy=budget)
    measured = daemon.evaluate(job=held.job["id"], dataset=dataset, metric=metric)["drop"]
    assert held.report["accuracy"]["metric"] == metric
    assert held.report["accuracy"]["drop"] == pytest.approx(measured, abs=free / 100)
    assert measured <= budget["max_drop"]


@pytest.mark.parametrize("build", [decoder, merged_decoder, built_decoder])
def test_a_decoder_is_recognised_and_needs_only_tokens(build, tmp_path):
    model, data, report = (tmp_path / name for name in ("model.onnx", "ids.npy", "report.json"))
    onnx.save(build(), model)
    np.save(data, prompts()["input_ids"])
    done = run_calibd("quantize", model, data, "-o", tmp_path / "small.onnx", "--report", report)
    assert done.returncode == 0, done.stderr
    check = json.loads(report.read_text())["check"]
    assert (check["metric"], list(check["outputs"])) == ("kl", ["logits"])
    assert check["score"] < 0.01
    assert check["latency"]["tokens"] == 12 and check["latency"]["decode"]["quantized_ms"] > 0
    labels = [line.split()[0] for line in done.stdout.splitlines()]
    assert labels.index("check") < labels.index("prefill") < labels.index("decode")
    assert f"KL divergence {check['score']:.3g}, perplexity" in done.stdout


def test_wide_logits_fit_a_small_worker(start_daemon):
    """All the float outputs together are 490 MB."""
    daemon = start_daemon("--worker-memory", "300M")
    g = Graph()
    tokens = g.op("Gather", g.weight(VOCABULARY, 8), g.input("ids", ["N", 64], np.int64))
    wide = g.linear(g.op("Relu", g.linear(tokens, 8, 8)), 8, 8000, out="scores")
    model = g.model({wide: ["N", 64, 8000]})
    data = samples(model, 240)
    budget = {"dataset": daemon.upload_dataset(data), "metric": "sqnr", "max_drop": 0.5}
    calibration = daemon.calibrate(model, samples(model, 8))
    outcome = daemon.quantize(calibration, **PLAIN, accuracy=budget).report["accuracy"]
    assert outcome["samples"] == 240 and outcome["sqnr_db"] > 25


@pytest.mark.parametrize(
    "recipe",
    [
        {"target": "tensorrt", "weights": "float8_e4m3fn", "activations": "float8_e4m3fn"},
        {"target": "openvino", "weights": {"symmetric": False}},
    ],
    ids=["tensorrt", "openvino"],
)
def test_models_for_other_targets_are_timed_and_evaluated(convolutional, daemon, recipe):
    result = daemon.quantize(convolutional.calibration, **recipe)
    evaluation = daemon.evaluate(
        job=result.job["id"], dataset=daemon.upload_dataset(convolutional.data)
    )
    for latency in (result.report["check"]["latency"], evaluation["latency"]):
        assert latency["threads"] == 1 and latency["rounds"] >= 3 and latency["spread"] >= 0


def test_large_images_are_judged_from_disk_like_any_others(start_daemon):
    daemon = start_daemon("--workers", 2)
    g = Graph()
    pooled = g.op(
        "MaxPool", g.input("image", ["N", 1, "H", "W"]), kernel_shape=[1, 1], strides=[64, 64]
    )
    shifted = g.op("Add", pooled, g.input("shift", ["N", 1, 1, 1]))
    model = g.model({g.conv(shifted, 1, 8): ["N", 8, "h", "w"]})

    def images(side):
        shapes = {"shift": (3, 1, 1, 1), "image": (3, 1, side, side)}
        return {name: g.rng.random(shape, np.float32) for name, shape in shapes.items()}

    large, fit = images(2048), {"batch_size": 1}
    result, check, evaluation = check_and_evaluation(daemon, model, large, fit, **PLAIN)
    [expected], [actual] = (run(m, large).values() for m in (model, result.model))
    assert check["samples"] == 3
    for figure in (check["sqnr_db"], evaluation["sqnr_db"]):
        assert figure == pytest.approx(sqnr_db(expected, actual), abs=0.01)

    # A worker that is warm from large images goes back to several threads for small ones.
    calibration = daemon.calibrate(model, large, **fit)
    daemon.fit(calibration, images(256), **fit)
    assert daemon.ranges(calibration)["samples"] == 6


def test_the_check_takes_every_sample_when_a_few_hold_the_error(daemon):
    def checked(gain):
        g = Graph()
        logits = g.op("Mul", g.dense(g.input("x", ["N", 32]), 32, 64), gain)
        model = g.model({g.op("Softmax", logits): ["N", 64]})
        return check_and_evaluation(daemon, model, samples(model, 64), **PLAIN)[1:]

    check, evaluation = checked(gain=30.0)
    assert check["samples"] == 64
    assert check["sqnr_db"] == pytest.approx(evaluation["sqnr_db"], abs=0.01)
    check, evaluation = checked(gain=0.1)
    assert check["samples"] == 16
    assert check["sqnr_db"] == pytest.approx(evaluation["sqnr_db"], abs=1)

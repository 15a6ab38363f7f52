"""POST /v1/evaluations, against NumPy on the outputs of stock ONNX Runtime."""

import numpy as np
import onnx
import pytest
from builders import Graph, conv_net, dense_net, run, samples, sqnr_db, transformer
from onnx import numpy_helper
from onnxruntime import quantization
from results import CASES


def perturbed(model, amount=0.1):
    """A copy with noisy weights: a candidate whose error no quantizer's choices affect."""
    copy = type(model).FromString(model.SerializeToString())
    rng = np.random.default_rng(5)
    for tensor in copy.graph.initializer:
        if tensor.name.startswith("weight"):
            values = numpy_helper.to_array(tensor)
            noisy = values * rng.normal(1, amount, values.shape)
            tensor.CopyFrom(numpy_helper.from_array(noisy.astype(values.dtype), tensor.name))
    return copy


def request(daemon, model, reference, data, **fields):
    return {
        "model": daemon.upload_model(model),
        "reference": daemon.upload_model(reference),
        "dataset": daemon.upload_dataset(data),
        **fields,
    }


def evaluate(daemon, *models_and_data, **fields):
    return daemon.evaluate(**request(daemon, *models_and_data, **fields))


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def standard_error(values):
    return pytest.approx(np.std(values, ddof=1) / len(values) ** 0.5, rel=1e-3)


@pytest.fixture(scope="module")
def classifier():
    reference = dense_net()
    model, data = perturbed(reference, 0.3), samples(reference, 201)
    return model, reference, data, run(reference, data)["logits"], run(model, data)["logits"]


@pytest.mark.parametrize("batch_size", [1, 16])
def test_a_classifier_is_scored_by_agreement(daemon, classifier, batch_size):
    model, reference, data, expected, actual = classifier
    result = evaluate(daemon, model, reference, data, fit={"batch_size": batch_size})
    agrees = expected.argmax(1) == actual.argmax(1)
    assert (result["metric"], result["samples"]) == ("top1", 201)
    assert result["score"] == pytest.approx(agrees.mean())
    assert result["standard_error"] == standard_error(agrees)
    figures = result["outputs"]["logits"]
    assert figures["sqnr_db"] == pytest.approx(sqnr_db(expected, actual), abs=0.01)
    assert figures["cosine"] == pytest.approx(cosines(expected, actual).mean(), abs=1e-5)
    assert result["latency"]["float_ms"] > 0


@pytest.mark.parametrize("one_hot", [False, True])
def test_labels_score_both_models(daemon, classifier, one_hot):
    model, reference, data, expected, actual = classifier
    labels = np.where(np.arange(201) % 4, expected.argmax(1), 0)
    stored = data | {"y": np.eye(10)[labels] if one_hot else labels}
    result = evaluate(daemon, model, reference, stored, labels="y")
    before, after = (1.0 * (logits.argmax(1) == labels) for logits in (expected, actual))
    assert (result["reference_score"], result["score"]) == pytest.approx(
        (before.mean(), after.mean())
    )
    assert result["drop"] == pytest.approx(before.mean() - after.mean())
    assert result["drop_standard_error"] == standard_error(before - after)


def test_sqnr_and_cosine_on_request(daemon, classifier):
    *pair, expected, actual = classifier
    assert evaluate(daemon, *pair, metric="sqnr")["score"] == pytest.approx(
        sqnr_db(expected, actual), abs=0.01
    )
    assert evaluate(daemon, *pair, metric="cosine")["score"] == pytest.approx(
        cosines(expected, actual).mean(), abs=1e-5
    )


def test_repeats_that_fill_a_fixed_batch_do_not_count(daemon, classifier):
    _, _, data, expected, actual = classifier
    reference = dense_net(batch=64)
    result = evaluate(daemon, perturbed(reference, 0.3), reference, data)
    assert result["score"] == pytest.approx(np.mean(expected.argmax(1) == actual.argmax(1)))


def test_embeddings_are_pooled_under_their_mask(daemon):
    reference = transformer()
    model, data = perturbed(reference, 0.3), samples(reference)
    mask = data["attention_mask"][..., None]
    expected, actual = ((run(m, data)["hidden"] * mask).sum(1) for m in (reference, model))
    result = evaluate(daemon, model, reference, data, fit={"batch_size": 5})
    assert result["metric"] == "pooled_cosine"
    assert result["score"] == pytest.approx(cosines(expected, actual).mean(), abs=1e-5)


def test_padding_is_left_out(daemon):
    reference = transformer()
    model, data = perturbed(reference, 0.3), samples(reference)
    expected, actual = (
        run(m, data)["hidden"][data["attention_mask"] == 1] for m in (reference, model)
    )
    result = evaluate(daemon, model, reference, data, metric="top1", fit={"batch_size": 5})
    assert result["sqnr_db"] == pytest.approx(sqnr_db(expected, actual), abs=1e-3)
    assert result["score"] == pytest.approx(np.mean(expected.argmax(1) == actual.argmax(1)))


def detector(ceiling):
    """Background and face scores for 2,000 anchors. A low ceiling on logits loses every face."""
    g = Graph()
    face = g.op("Sigmoid", g.op("Min", g.input("logits", ["N", 2000, 1]), ceiling))
    return g.model(
        {g.op("Concat", g.op("Sub", 1.0, face), face, axis=2, out="scores"): ["N", 2000, 2]}
    )


def test_a_detector_that_lost_every_face_does_not_pass(daemon):
    logits = np.random.default_rng(0).normal(-5, 0.5, (8, 2000, 1)).astype(np.float32)
    logits[:, 100:104] = 3
    result = evaluate(daemon, detector(-1.0), detector(99.0), {"logits": logits})
    assert result["sqnr_db"] > 25
    assert result["outputs"]["scores"]["cosine"] > 0.99
    assert result["rare_sqnr_db"] < 6
    assert (result["metric"], result["score"], result["hits"]) == ("threshold_agreement", 0, 0)

    healthy = evaluate(daemon, detector(2.9), detector(99.0), {"logits": logits}, threshold=0.9)
    assert healthy["score"] == 1
    assert healthy["rare_sqnr_db"] > 40


@pytest.mark.parametrize(
    "reference",
    [dense_net(sizes=(16, 64, 1000)), transformer(width=128)],
    ids=["classifier", "embedding"],
)
def test_a_healthy_model_is_not_flagged(daemon, reference):
    result = evaluate(daemon, perturbed(reference, 0.02), reference, samples(reference, free=40))
    assert result["rare_sqnr_db"] > result["sqnr_db"] - 3


def accumulator(gain):
    g = Graph()
    total = g.op(
        "Add", g.op("Mul", g.input("state", [1, 4]), gain), g.input("x", [1, 4]), out="next"
    )
    return g.model({total: [1, 4]})


def test_each_model_carries_its_own_state(daemon):
    steps = np.ones((20, 4), np.float32)
    options = {"carry": {"state": "next"}, "constants": {"state": 0}}
    result = evaluate(
        daemon, accumulator(0.9), accumulator(1.0), {"x": steps}, fit=options, metric="sqnr"
    )
    expected = np.arange(1, 21)
    assert result["score"] == pytest.approx(sqnr_db(expected, 10 * (1 - 0.9**expected)), abs=0.01)


def test_sensitivity_finds_the_guilty_layer(daemon):
    model = conv_net()
    data = samples(model)
    calibration = daemon.calibrate(model, data)
    plain = {"method": "minmax", "bias_correction": "none", "smooth_quant": False, "check": False}
    spoiled = {"relu2_out": [0, 3000]}
    job = daemon.quantize(calibration, **plain, rounding="compensated", ranges=spoiled).job
    result = daemon.evaluate(job=job["id"], dataset=daemon.upload_dataset(data), sensitivity=True)
    layers = result["sensitivity"]
    assert {layer["node"] for layer in layers} == {
        node.name for node in model.graph.node if node.op_type in ("Conv", "Gemm")
    }
    figures = [layer["sqnr_db"] for layer in layers]
    assert figures == sorted(figures)
    assert layers[0]["node"] in ("conv2", "conv3")  # the one that makes the tensor, or reads it
    assert figures[0] == pytest.approx(result["sqnr_db"], abs=3)
    assert figures[2] > figures[0] + 15


@pytest.mark.parametrize(
    "recipe",
    [
        {"smooth_quant": {"alpha": 0.8}},
        {"fold_quantize": False},
        {"activations": {"dtype": "dynamic"}},
        {"form": "static", "activations": "float", "weights": {"dtype": "int4", "group_size": 32}},
    ],
    ids=["smoothed", "unfolded", "dynamic", "int4"],
)
def test_no_single_layer_is_worse_than_the_whole(daemon, recipe):
    model = transformer()
    data = samples(model, 16)
    job = daemon.quantize(daemon.calibrate(model, data), **recipe).job
    result = daemon.evaluate(job=job["id"], dataset=daemon.upload_dataset(data), sensitivity=True)
    figures = {layer["node"]: layer["sqnr_db"] for layer in result["sensitivity"]}
    assert {"query", "expand", "reduce"} <= set(figures)
    assert result["sqnr_db"] - 1 < min(figures.values()) <= max(figures.values()) < 100


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"output": "logit"}, "unknown_output"),
        ({"labels": "too_high"}, "invalid_labels"),
        ({"labels": "input"}, "invalid_labels"),
        ({"labels": "too_high", "metric": "cosine"}, "unsuitable_metric"),
        ({"threshold": 0.5, "metric": "top1"}, "unsuitable_metric"),
    ],
)
def test_a_request_that_does_not_fit_the_model_says_why(daemon, fields, code):
    model = dense_net()
    data = samples(model) | {"too_high": np.full(32, 10)}
    body = request(daemon, model, model, data, **fields)
    assert daemon.failure(daemon.post("/v1/evaluations", body))["code"] == code


def test_models_with_other_inputs_are_refused(daemon):
    body = request(daemon, transformer(), dense_net(), samples(dense_net()))
    assert "input_ids" in daemon.failure(daemon.post("/v1/evaluations", body))["detail"]


def assert_layers_add_up(daemon, job, data):
    """Independent errors add in power, within one output."""
    dataset = daemon.upload_dataset(data)
    scored = {"metric": "sqnr", "output": next(iter(job["result"]["check"]["outputs"]))}
    result = daemon.evaluate(job=job["id"], dataset=dataset, sensitivity=True, **scored)
    noises = [layer["drop"] for layer in result["sensitivity"]]
    assert len(noises) >= job["result"]["layers"]["quantized"]
    assert -10 * np.log10(sum(noises)) == pytest.approx(-10 * np.log10(result["drop"]), abs=2)


@pytest.mark.parametrize(
    "name",
    [
        "lstm_in_the_runtimes_operators",
        "gru",
        "embedding",
        "einsum",
        "fused_attention",
        "fused_convolutions",
        "group_query_attention",
        "merged_decoder",
        "int4_from_gemm",
    ],
)
def test_sensitivity_covers_every_kind_and_form(daemon, name):
    case = CASES[name]
    job = daemon.quantize(daemon.calibrate(case.model, case.calibration), **case.recipe).job
    assert_layers_add_up(daemon, job, case.calibration)


@pytest.mark.parametrize("simplify", [True, False])
def test_sensitivity_follows_simplification_and_rescaling(daemon, simplify):
    g = Graph()
    x = g.op("Add", g.op("Mul", g.input("x", ["N", 8, 8, 8]), 5.0), 0.5)
    gains = np.logspace(-1, 1, 16).reshape(16, 1, 1, 1)
    hidden = g.op("Relu", g.op("Conv", x, gains * g.rng.standard_normal((16, 8, 1, 1))))
    last = g.op("Conv", hidden, g.rng.standard_normal((8, 16, 1, 1)) / gains.reshape(1, 16, 1, 1))
    model = g.model({last: ["N", 8, 8, 8]})
    data = samples(model)
    recipe = {"form": "static", "equalize": True, "simplify": simplify}
    result = daemon.quantize(daemon.calibrate(model, data), **recipe)
    assert result.report["rescaled"]
    assert (b"mul1" in result.model) != simplify
    assert_layers_add_up(daemon, result.job, data)


def test_sensitivity_reads_another_tools_model(daemon, tmp_path):
    """onnxruntime's quantizer drops each Relu, and keeps the BatchNorms that preparation folds."""
    model = conv_net()
    data = samples(model)

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([data])

        def get_next(self):
            return next(self.feeds, None)

    onnx.save(model, tmp_path / "float.onnx")
    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "theirs.onnx", Reader())
    result = evaluate(daemon, tmp_path / "theirs.onnx", model, data, sensitivity=True)
    figures = [layer["sqnr_db"] for layer in result["sensitivity"]]
    assert len(figures) == sum(node.op_type in ("Conv", "Gemm") for node in model.graph.node)
    assert result["sqnr_db"] - 1 < min(figures) <= max(figures) < 100

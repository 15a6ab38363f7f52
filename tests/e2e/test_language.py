"""Language models: rotation, rounding block by block, five and six bits, and shared shapes."""

import re

import decoders
import numpy as np
import pytest
from builders import Graph, conv_net, run, samples, sqnr_db
from llama import Llama
from qdq import Case

INT4 = {"activations": "float", "weights": "int4"}
LLAMA = Llama()
MODEL = LLAMA.build()
FRESH = LLAMA.feed(LLAMA.prompts(8, 24, seed=2))


@pytest.fixture
def case(daemon):
    return Case(daemon, MODEL, {"input_ids": LLAMA.prompts(32, 32)}, batch_size=2)


def logits_db(result, model=MODEL, arrays=FRESH):
    return sqnr_db(run(model, arrays)["logits"], run(result.bytes, arrays, True)["logits"])


def weights(result):
    return [layer["weight"] for layer in result.layers.values() if "weight" in layer]


def test_the_default_rotates_and_runs_in_integers(case):
    result = case.quantize()
    assert all(weight["rotated"] for weight in weights(result))
    assert result.layers["head"]["integer_kernel"] and result.layers["down1"]["integer_kernel"]
    assert not {node.domain for node in result.model.graph.node} - {""}
    assert logits_db(result) > logits_db(case.quantize(form="dynamic", rotate=False)) + 3
    tables = [
        t for t in result.stored.values() if sorted(t.dims) == [LLAMA.width, LLAMA.vocabulary]
    ]
    assert len(tables) == 1


def test_each_refinement_gains_at_four_bits(case):
    many = LLAMA.feed(LLAMA.prompts(128, 24, seed=2))  # on a few, chance is worth a decibel
    plain, rotated, both = (
        logits_db(case.quantize(**INT4, **recipe), arrays=many)
        for recipe in ({"rotate": False, "rounding": "nearest"}, {"rounding": "nearest"}, {})
    )
    assert rotated > plain + 2
    assert both > rotated + 0.5


@pytest.mark.parametrize("recipe", [INT4, {"weights": "int4"}], ids=str)
def test_what_a_vocabulary_has_in_common_costs_no_accuracy(daemon, recipe):
    graph = Graph()
    common = 3 * graph.rng.standard_normal(128)
    table = graph.const(graph.rng.standard_normal((512, 128)) + common)
    rows = graph.op("Gather", table, graph.input("input_ids", ["N", "T"], np.int64))
    graph.op("MatMul", graph.op("Tanh", rows), graph.op("Transpose", table), out="logits")
    model = graph.model({"logits": ["N", "T", 512]})
    tokens = {"input_ids": graph.rng.integers(0, 512, (64, 16))}
    result = Case(daemon, model, tokens).quantize(rotate=True, **recipe)
    expected, actual = run(model, tokens)["logits"], run(result.bytes, tokens, True)["logits"]
    assert sqnr_db(expected, actual) > 40
    # What tells tokens apart is as exact as four bits allow, though the rows are thrice as long.
    apart = [logits - logits.mean(-1, keepdims=True) for logits in (expected, actual)]
    assert sqnr_db(*apart) > 19


@pytest.mark.parametrize("recipe", [{}, INT4, {"size": {"max_ratio": 0.23}}], ids=str)
def test_the_reports_recipe_gives_the_same_bytes(case, recipe):
    result = case.quantize(**recipe)
    assert case.quantize(**result.report["recipe"]).bytes == result.bytes


def test_the_result_decodes_from_its_own_cache(case):
    quantized = case.quantize().bytes
    tokens = LLAMA.prompts(3, 9, seed=4)
    before = run(quantized, LLAMA.feed(tokens[:, :-1]), True)
    pasts = {name: before[name.replace("past_key_values", "present")] for name in LLAMA.pasts()}
    last = run(quantized, {"input_ids": tokens[:, -1:]} | pasts, True)["logits"]
    assert sqnr_db(run(MODEL, LLAMA.feed(tokens))["logits"][:, -1:], last) > 25


@pytest.mark.parametrize(
    "weights",
    [
        {"dtype": "int4", "symmetric": True},
        {"dtype": "int4", "symmetric": False},
        {"dtype": "uint4", "group_size": 64},
        {"dtype": "int8", "group_size": 32},
    ],
    ids=str,
)
def test_the_runtimes_operators_share_a_tied_table(case, weights):
    recipe = {"activations": "float", "weights": weights, "rounding": "nearest"}
    result = case.quantize(**recipe, operators="onnxruntime")
    assert "GatherBlockQuantized" in result.types and result.layers["head"]["integer_kernel"]
    assert (
        sum(t.dims[:1] == [LLAMA.vocabulary] and len(t.dims) == 3 for t in result.stored.values())
        == 1
    )
    assert logits_db(result) > logits_db(case.quantize(**recipe, form="stored", rotate=True)) - 4


def test_sizes_are_worked_out_once(case):
    def size_nodes(**recipe):
        return case.quantize(rotate=False, form="stored", **recipe).types.count("Unsqueeze")

    assert size_nodes() <= size_nodes(simplify=False) / 4


def test_a_size_between_four_and_eight_bits_is_spent_on_five_or_six(case):
    four = case.quantize(**INT4)
    max_bytes = int(1.35 * len(four.bytes))
    result = case.quantize(size={"max_bytes": max_bytes})
    assert 0.9 * max_bytes < len(result.bytes) <= max_bytes
    assert {"int5", "int6"} & {weight["dtype"] for weight in weights(result)}
    assert logits_db(result) > logits_db(four) + 4


@pytest.mark.parametrize(("dtype", "bits"), [("int5", 5), ("int6", 6)])
@pytest.mark.parametrize("form", ["static", "dynamic", "stored"])
def test_five_and_six_bits_keep_their_levels(daemon, dtype, bits, form):
    most = 2 ** (bits - 1) - 1
    levels = np.random.default_rng(0).integers(-most, most + 1, (256, 256)).astype(np.float32)
    levels[0] = most
    g = Graph()
    model = g.model({g.op("MatMul", g.input("x", ["N", 256]), levels, name="layer"): ["N", 256]})
    unit = {"x": np.eye(256, dtype=np.float32)}
    result = Case(daemon, model, unit).quantize(form=form, weights=dtype, rounding="nearest")
    (actual,) = run(result.bytes, unit, True).values()
    np.testing.assert_allclose(actual, levels, atol=0.2)
    assert len(result.bytes) < levels.size * bits / 8 + 6000
    assert result.layers["layer"]["integer_kernel"] == (form != "stored")


def test_a_few_huge_rows_do_not_drown_the_others(daemon):
    g = Graph()
    model = g.model({g.linear(g.input("x", ["N", 16, 96]), 96, 64, out="y"): ["N", 16, 64]})
    data, fresh = samples(model, 32, 1), samples(model, 8, 2)
    for arrays in (data, fresh):
        arrays["x"][:, 0] *= 300
    fresh["x"][:, 1] = 0
    result = Case(daemon, model, data).quantize(form="dynamic", rotate=True)
    assert sqnr_db(run(model, fresh)["y"][:, 1:], run(result.bytes, fresh, True)["y"][:, 1:]) > 30


@pytest.mark.parametrize("recipe", [{}, INT4], ids=str)
@pytest.mark.parametrize("build", [decoders.merged_decoder, decoders.built_decoder])
def test_merged_and_fused_decoders_are_rotated(daemon, build, recipe):
    result = daemon.quantize(daemon.calibrate(build(), decoders.prompts(32)), **recipe)
    assert any(layer.get("weight", {}).get("rotated") for layer in result.report["layers"])
    assert result.report["check"]["sqnr_db"] > (13 if recipe else 28)


def test_sequential_rounding_makes_up_for_the_layers_before(daemon):
    model = conv_net(size=32)
    case, fresh = Case(daemon, model, samples(model, 64, 1)), samples(model, 64, 2)
    compensated, sequential = (
        case.plain(rounding=way, weights="int4").sqnr_db(model, fresh)
        for way in ("compensated", "sequential")
    )
    assert sequential > compensated + 1


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ({"activations": "int6"}, "for weights"),
        ({"weights": "int5", "target": "openvino"}, "cannot be int5"),
        ({"weights": {"dtype": "int6", "reduce_range": True}}, "does not apply"),
        ({"rotate": True, "method": "minmax"}, "without stored scales"),
    ],
)
def test_contradictions_are_refused(case, recipe, cause):
    response = case.daemon.post(f"/v1/calibrations/{case.calibration}/quantize", recipe)
    assert cause in response.problem(422)


def test_an_accuracy_budget_moves_rotated_layers(case):
    dataset = case.daemon.upload_dataset({"input_ids": FRESH["input_ids"]})
    budget = {"dataset": dataset, "metric": "kl", "max_drop": 1000}
    free = case.quantize(accuracy=budget)
    held = case.quantize(accuracy=budget | {"max_drop": free.report["accuracy"]["drop"] / 2})
    assert held.report["accuracy"]["met"] and held.report["accuracy"]["restored"]
    assert logits_db(held) > logits_db(free) + 2


def test_progress_names_the_block(daemon):
    large = Llama(blocks=6, width=256)
    calibration = daemon.calibrate(large.build(), {"input_ids": large.prompts(32, 32)})
    job, stages = daemon.start_quantize(calibration, **INT4).json["id"], set()
    while (now := daemon.get(f"/v1/jobs/{job}").json)["state"] in ("queued", "running"):
        stages.add((now.get("progress") or {}).get("stage") or "")
    named = [re.fullmatch(r"rounding the block of '(\w+)'", stage) for stage in stages]
    assert any(named)


def test_a_rotated_model_can_be_evaluated_layer_by_layer(case):
    job = case.daemon.quantize(case.calibration).job["id"]
    dataset = case.daemon.upload_dataset({"input_ids": FRESH["input_ids"]})
    whole = case.daemon.evaluate(job=job, dataset=dataset, sensitivity=True)
    parts = sum(layer["drop"] for layer in whole["sensitivity"])
    assert parts == pytest.approx(whole["drop"], rel=0.4)

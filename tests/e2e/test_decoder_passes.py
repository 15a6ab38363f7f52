"""The passes for decoders, `logits: last`, and what the report says of passes."""

import chats
import decoders
import numpy as np
import pytest
from builders import Graph, dense_net, run, samples, sqnr_db
from chat_model import ChatModel
from qdq import Case

EXACT = {"form": "stored", "weights": "int16", "simplify": True, "rotate": False}
MODEL = ChatModel().build()
PROMPTS = {"input_ids": ChatModel().prompts(16, 12)}


@pytest.fixture(scope="module")
def case(daemon):
    return Case(daemon, MODEL, PROMPTS, batch_size=2)


@pytest.mark.parametrize("options", [{}, {"shared_heads": 4}, {"shared_heads": 1, "window": 5}])
def test_other_lengths_batches_and_masks_keep_their_results(daemon, options):
    model = ChatModel(**options).build()
    result = Case(daemon, model, PROMPTS, batch_size=2).quantize(**EXACT)
    fired = chats.fired(result.report)
    assert (fired["attention"], fired["rotary"], fired["rms_norm"]) == (2, 4, 5)
    assert not {"Softmax", "IsNaN"} & set(result.types)
    for lengths, side in (([1], "left"), ([9, 2, 21], "left"), ([7, 4], "right")):
        assert chats.worst_db(model, result.bytes, chats.feeds(model, lengths, side)) > 60


@pytest.mark.parametrize(
    "recipe",
    [{}, {"weights": "int4"}, {"weights": "int4", "operators": "onnxruntime"}, {"weights": "int5"}],
    ids=str,
)
def test_merged_products_keep_their_levels_and_their_kernels(case, recipe):
    merged, apart = (case.quantize(**recipe, simplify=choice) for choice in (True, False))
    fired = chats.fired(merged.report)
    assert (fired["merged_products"], fired["gains"], fired["attention"]) == (4, 5, 2)
    assert all(merged.layers[name]["integer_kernel"] for name in ("query0", "value0", "up1"))
    feeds = list(chats.feeds(MODEL, [9, 21]))
    assert (
        chats.worst_db(MODEL, merged.bytes, feeds) > chats.worst_db(MODEL, apart.bytes, feeds) - 2
    )


def test_the_record_names_each_nodes_heir(case):
    result = case.quantize()
    became = {entry["name"]: entry.get("became") for entry in result.report["passes"]}
    assert became["merged_products"]["key0"] == became["merged_products"]["query0"]
    assert became["attention"]["mix0"] != became["attention"]["mix1"]


def test_a_pass_that_does_not_fire_says_why(case):
    kept = case.quantize(**EXACT, ignored_scope={"types": ["Softmax"]})
    assert "'softmax1' is to be left as it is" in chats.reasons(kept.report)["attention"]
    assert kept.types.count("Softmax") == 2 and "RotaryEmbedding" in kept.types
    assert chats.reasons(case.quantize(simplify=False).report)["rotary"] == "simplify is off"


def guarded_attention():
    g = Graph()
    x, mask = g.input("x", ["N", 4, 32]), g.input("flags", ["N", 1, 4], np.int64)
    hiding = g.op("Mul", g.op("Sub", 1.0, g.op("Cast", mask, to=1)), -3e38)
    scores = g.op("MatMul", g.linear(x, 32, 32), g.op("Transpose", x, perm=[0, 2, 1]))
    weights = g.op("Softmax", g.op("Add", scores, hiding))
    weights = g.op("Where", g.op("IsNaN", weights), 0.0, weights)
    return g.model({g.op("MatMul", weights, x, out="y"): ["N", 4, 32]})


@pytest.mark.parametrize(("flag", "dropped"), [(0, False), (-1, True)])
def test_a_pass_that_changes_the_results_is_dropped(daemon, flag, dropped):
    """With flags that are not 0 or 1, the mask overflows and the guard is needed."""
    model = guarded_attention()
    data = {"x": samples(model, 32)["x"], "flags": np.ones((32, 1, 4), np.int64)}
    data["flags"][::2] = flag
    result = Case(daemon, model, data).quantize(**EXACT)
    assert ("IsNaN" in result.types) == dropped
    assert not dropped or "differs on the samples" in chats.reasons(result.report)["softmax_guard"]
    assert result.sqnr_db(model, data) > 60


def test_the_last_logits_come_from_one_row_of_the_head(case):
    every, last = (case.quantize(**EXACT, logits=choice) for choice in ("all", "last"))
    assert last.producers[last.nodes["head"].input[0]].op_type == "Slice"
    assert last.report["recipe"]["logits"] == "last"
    for feed in chats.feeds(MODEL, [5, 9]):
        expected, actual = run(every.bytes, feed), run(last.bytes, feed)
        assert sqnr_db(expected["logits"][:, -1:], actual["logits"]) > 100
        assert actual["logits"].shape == (2, 1, 256)


@pytest.mark.parametrize("cached", [False, True])
def test_each_branch_of_a_merged_decoder_gives_its_last_logits(daemon, cached):
    model = decoders.merged_decoder()
    calibration = daemon.calibrate(model, decoders.prompts(16))
    every, last = (daemon.quantize(calibration, **EXACT, logits=it).model for it in ("all", "last"))
    past = np.ones((16, 1, 2 * cached, decoders.WIDTH), np.float32)
    feed = decoders.prompts(16) | {
        "past_key_values.0.key": past,
        "use_cache_branch": np.array([cached]),
    }
    assert sqnr_db(run(every, feed)["logits"][:, -1:], run(last, feed)["logits"]) > 100


def test_only_a_decoder_has_last_logits(daemon):
    calibration = daemon.calibrate(dense_net(), samples(dense_net()))
    problem = daemon.failure(daemon.start_quantize(calibration, logits="last"))
    assert "only for a decoder" in problem["detail"]


def test_a_float_pass_that_changes_the_results_is_dropped(daemon):
    """Its constant is near enough to a sixth to match, and the model magnifies the difference."""
    g = Graph()
    x = g.dense(g.input("x", ["N", 32]), 32, 32)
    product = g.op("Mul", x, g.op("Clip", g.op("Add", x, 3.0), 0.0, 6.0))
    nearly = g.op("Mul", product, 0.1668)
    model = g.model({g.op("Sin", g.op("Mul", nearly, 300.0), out="y"): ["N", 32]})
    data = samples(model, 32)
    result = Case(daemon, model, data).quantize(**EXACT)
    assert "differs on the samples" in chats.reasons(result.report)["hard_swish"]
    assert "HardSigmoid" not in result.types and result.sqnr_db(model, data) > 35

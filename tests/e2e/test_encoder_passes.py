"""An encoder does no work for padding, nor on rows that no output reads."""

import json

import numpy as np
import pytest
from builders import Graph, archive, info, run, samples, sqnr_db, transformer
from onnx import TensorProto
from qdq import Case
from test_evaluations import assert_layers_add_up

# With sixteen bits, what a pass does wrong is not lost in the rounding.
EXACT = {"activations": "float", "weights": "int16", "simplify": True, "check": False}
MASKS = np.array(
    [
        [1, 1, 1, 1, 1, 1, 1],
        [1, 1, 1, 0, 0, 0, 0],
        [0, 0, 0, 1, 1, 1, 1],
        [1, 0, 1, 0, 0, 1, 0],
        [0, 0, 0, 0, 0, 0, 0],
    ]
)
UNSEEN = {"input_ids": np.arange(35).reshape(5, 7), "attention_mask": MASKS}


def headed(head, shape, opset=17):
    """The block of builders.py, with this between its result and the only output."""
    model, g = transformer(opset=opset), Graph(seed=1)
    g.counts.update(dict.fromkeys(["const", "weight", "add", "mul", "div", "cast", "gather"], 100))
    g.counts.update(dict.fromkeys(["matmul", "reshape", "transpose", "reducemean"], 100))
    output = head(g, "hidden")
    model.graph.node.extend(g.nodes)
    model.graph.initializer.extend(g.initializers)
    model.graph.output[0].CopyFrom(info(output, shape))
    return model


def first_token(g, x):
    return g.dense(g.op("Gather", x, np.int64(0), axis=1), 32, 4)


def last_position(g, x):
    return g.op("Slice", x, [-1], [2**62], [1])


def masked_sum(g, x):
    weights = g.op("Cast", g.op("Unsqueeze", "attention_mask", [2]), to=TensorProto.FLOAT)
    return g.op("ReduceSum", g.op("Mul", x, weights), [1], keepdims=0)


def plain_mean(g, x):
    return g.op("ReduceMean", x, axes=[1], keepdims=0)


def passes(result):
    return {
        entry["name"]: entry.get("rewrites") or entry["reason"] for entry in result.report["passes"]
    }


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize(
    ("head", "shape", "packed", "narrowed"),
    [
        (first_token, ["N", 4], 3, 3),
        (last_position, ["N", 1, 32], None, 3),
        (masked_sum, ["N", 32], 6, None),
        (plain_mean, ["N", 32], None, None),
    ],
)
def test_outputs_stay_for_any_mask(daemon, opset, head, shape, packed, narrowed):
    model = headed(head, shape, opset)
    result = Case(daemon, model, samples(model, 4)).quantize(**EXACT)
    fired = {name: count for name, count in passes(result).items() if isinstance(count, int)}
    assert (fired.get("skip_padding"), fired.get("unread_rows")) == (packed, narrowed)
    for batch in UNSEEN, {name: array[:1, :1] for name, array in UNSEEN.items()}:
        assert result.sqnr_db(model, batch, fused=True) > 70


@pytest.fixture(scope="module")
def tokens(daemon):
    model = transformer(opset=17)
    return Case(daemon, model, samples(model))


def test_an_output_for_each_position_keeps_its_padding_unless_asked(tokens):
    result = tokens.quantize(**EXACT)
    assert "set skip_padding to true" in passes(result)["skip_padding"]
    assert result.sqnr_db(tokens.model, UNSEEN) > 70

    result = tokens.quantize(**EXACT, skip_padding=True)
    expected, actual = (run(model, UNSEEN)["hidden"] for model in (tokens.model, result.bytes))
    assert sqnr_db(expected[MASKS == 1], actual[MASKS == 1]) > 70
    assert not actual[1, 3:].any()


@pytest.mark.parametrize("form", ["auto", "static", "dynamic", "blocked"])
def test_packed_tokens_keep_their_integer_kernels(tokens, form):
    plain, packed = (tokens.quantize(form=form, skip_padding=skip) for skip in (False, True))
    assert "NonZero" in packed.types and "NonZero" not in plain.types
    assert packed.report["check"]["sqnr_db"] > plain.report["check"]["sqnr_db"] - 2
    if form != "auto":
        assert all(packed.layers[name]["integer_kernel"] for name in ("query", "project", "reduce"))
    assert tokens.quantize(**packed.report["recipe"]).bytes == packed.bytes


def test_padding_that_reaches_real_tokens_is_never_skipped(daemon):
    model = headed(plain_mean, ["N", 32])
    case = Case(daemon, model, samples(model, 4))
    result = case.quantize(**EXACT, skip_padding=True)
    assert "change the model's results" in passes(result)["skip_padding"]
    assert "skip_padding" in case.refusal(target="qnn", skip_padding=True)["detail"]


@pytest.mark.parametrize(("last", "skips"), [("Pooling", True), ("Dense", False)])
def test_a_folder_that_pools_under_the_mask_skips_padding(daemon, last, skips):
    model = transformer(opset=17)
    modules = [{"type": f"sentence_transformers.models.{name}"} for name in ("Transformer", last)]
    folder = archive({"model.onnx": model.SerializeToString(), "modules.json": json.dumps(modules)})
    result = Case(daemon, folder, samples(model, 4)).quantize(**EXACT)
    assert ("NonZero" in result.types) == skips


def test_sensitivity_follows_packed_and_unread_rows(daemon):
    model = headed(first_token, ["N", 4])
    calibration = daemon.calibrate(model, samples(model, 64))
    result = daemon.quantize(calibration, form="dynamic", weights="int4", simplify=True)
    assert b"NonZero" in result.model
    assert_layers_add_up(daemon, result.job, samples(model, 16))


def test_a_second_sequence_is_not_taken_for_the_tokens(daemon):
    def scores(g, x):
        items = g.linear(g.op("Gather", g.weight(50, 32), "item_ids"), 32, 32)
        return g.op("Mul", items, g.op("Reshape", masked_sum(g, x), [0, 1, 32]))

    model = headed(scores, ["N", "K", 32])
    model.graph.input.append(info("item_ids", ["N", "K"], np.int64))
    result = Case(daemon, model, samples(model, 4)).quantize(**EXACT, skip_padding=True)
    assert "several sequences" in passes(result)["skip_padding"]
    assert result.sqnr_db(model, UNSEEN | {"item_ids": MASKS[:, :3]}) > 70

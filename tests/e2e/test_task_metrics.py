"""Outputs whose task is not their values: lists of detections, rankings and transcripts."""

import itertools

import numpy as np
import pytest
from builders import Graph, run, samples
from test_evaluations import evaluate, perturbed, request


def detections(g, batch):
    """Boxes of [N, 64, 4] in pixels, and scores of [N, 64]."""
    x = g.input("x", [batch, 64, 8])
    corners = np.arange(64.0)[:, None] * 10 + [0, 0, 5, 5]
    boxes = g.op("Add", g.op("MatMul", x, g.weight(8, 4, scale=0.1)), corners)
    return boxes, g.op("Sigmoid", g.op("MatMul", x, g.weight(8, scale=0.4)))


def best_rows():
    g = Graph()
    boxes, scores = detections(g, "N")
    _, places = g.op("TopK", scores, [20], out=["scores", "places"])
    g.op("GatherND", boxes, g.op("Unsqueeze", places, [2]), batch_dims=1, out="boxes")
    return g.model({"boxes": ["N", 20, 4], "scores": ["N", 20]})


def suppressed_rows():
    g = Graph()
    boxes, scores = detections(g, 1)
    scores = g.op("Unsqueeze", scores, [1])
    kept = g.op("NonMaxSuppression", boxes, scores, [64], [0.5], [0.6])
    g.op("Gather", g.op("Squeeze", boxes, [0]), g.op("Gather", kept, 2, axis=1), out="boxes")
    g.op("GatherND", scores, kept, out="scores")
    return g.model({"boxes": ["K", 4], "scores": ["K"]})


def found_share(reference, model, data):
    """Boxes lie ten pixels apart, so a box's first corner says which one it is."""
    both = every = 0
    for row in data["x"]:
        a, b = (run(each, {"x": row[None]})["boxes"].reshape(-1, 4) for each in (reference, model))
        both += len(set(np.round(a[:, 0] / 10)) & set(np.round(b[:, 0] / 10)))
        every += max(len(a), len(b))
    return both / every


@pytest.mark.parametrize("build", [best_rows, suppressed_rows])
def test_rows_that_swap_places_still_agree(daemon, build):
    reference = build()
    data = {"x": np.random.default_rng(0).standard_normal((16, 64, 8)).astype(np.float32)}
    close = perturbed(reference, 0.03)
    result = evaluate(daemon, close, reference, data)
    assert result["metric"] == "row_agreement"
    assert result["score"] == pytest.approx(found_share(reference, close, data), abs=0.02)
    assert result["score"] > 0.9 and result["quality_db"] > 25
    broken = evaluate(daemon, perturbed(reference, 3), reference, data)
    assert broken["score"] < 0.6 and broken["quality_db"] < 15


def test_a_router_inside_the_model_makes_no_list(daemon):
    g = Graph()
    best, _ = g.op("TopK", g.dense(g.input("x", ["N", 8]), 8, 32), [12], out=["best", "places"])
    model = g.model({g.dense(best, 12, 5, out="logits"): ["N", 5]})
    assert evaluate(daemon, perturbed(model), model, samples(model))["metric"] == "top1"
    fields = {"model": daemon.upload_model(model), "dataset": daemon.upload_dataset(samples(model))}
    refused = daemon.post("/v1/evaluations", fields | {"metric": "row_agreement"})
    assert daemon.failure(refused)["code"] == "unsuitable_metric"


def test_a_ranker_is_scored_by_the_order_of_pairs(daemon):
    g = Graph()
    tokens = g.op("Gather", g.weight(50, 16), g.input("input_ids", ["N", 6], np.int64))
    pooled = g.op("ReduceMean", tokens, axes=[1], keepdims=0)
    reference = g.model({g.dense(pooled, 16, 1, out="logits"): ["N", 1]})
    model, data = (
        perturbed(reference),
        {"input_ids": np.random.default_rng(0).integers(0, 50, (40, 6))},
    )
    a, b = (run(each, data)["logits"].ravel() for each in (reference, model))
    pairs = [(a[i] < a[j]) == (b[i] < b[j]) for i, j in itertools.combinations(range(40), 2)]
    result = evaluate(daemon, model, reference, data, fit={"batch_size": 7})
    assert (result["metric"], result["score"]) == ("rank_agreement", pytest.approx(np.mean(pairs)))
    assert result["score"] < 1


@pytest.mark.parametrize("blank", [0, 11])
def test_a_reader_is_scored_by_its_transcript(daemon, blank):
    def reader(frames):
        g = Graph()
        x = g.op("Gather", g.input("x", ["N", 8, 12]), frames, axis=1)
        return g.model({g.op("Softmax", x, out="y"): ["N", 8, 12]})

    data = {"x": 5 * np.eye(12, dtype=np.float32)[[[blank, 3, blank, 3, 4, blank, 5, blank]]]}
    reference = reader(list(range(8)))
    late = evaluate(daemon, reader([0, 0, 1, 2, 3, 4, 4, 6]), reference, data)
    assert (late["metric"], late["score"]) == ("transcript_agreement", 1)
    merged = evaluate(daemon, reader([0, 1, 1, 3, 4, 5, 6, 7]), reference, data)
    assert merged["score"] == 0.75
    fields = request(daemon, reader([0, 1, 1, 3, 4, 5, 6, 7]), reference, data)
    job = daemon.post("/v1/evaluations?wait=60", fields).json
    summary = daemon.get(f"/v1/jobs/{job['id']}/summary").body.decode()
    assert "75.0% of the transcripts' letters" in summary


def test_a_head_is_measured_without_the_others(daemon):
    def sensitivity(heads):
        g = Graph()
        x = g.op("Relu", g.dense(g.input("x", ["N", 16]), 16, 16))
        model = g.model({g.dense(x, 16, 4, out=f"y{i}"): ["N", 4] for i in range(heads)})
        dataset = daemon.upload_dataset(samples(model))
        recipe = {"form": "stored", "rounding": "nearest", "bias_correction": "none"}
        job = daemon.quantize(daemon.calibrate(model, dataset), **recipe).job["id"]
        layers = daemon.evaluate(job=job, dataset=dataset, sensitivity=True)["sensitivity"]
        return {layer["node"]: (layer["sqnr_db"], layer["score"]) for layer in layers}

    few, many = sensitivity(2), sensitivity(12)
    assert len(many) == 13
    assert [many[head] for head in ("gemm2", "gemm3")] == [few["gemm2"], few["gemm3"]]

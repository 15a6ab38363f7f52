"""An evaluation's example: one sample and both models' outputs, as pictures, sound and text."""

import base64
import json

import numpy as np
from builders import Graph, archive, conv_net, run, samples
from test_evaluations import evaluate, perturbed


def scaled(shape, factor):
    g = Graph()
    return g.model({g.op("Mul", g.input("x", shape), factor, out="y"): shape})


def decoded(text, dtype):
    return np.frombuffer(base64.b64decode(text), dtype)


def test_both_pictures_share_the_references_extremes(daemon):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 12, 600, 3), dtype=np.uint8)
    pixels[0, 0, :2] = [[0], [255]]
    shape = ["N", 3, 12, 600]
    fields = {"fit": {"preprocess": {}}, "example": True}
    example = evaluate(daemon, scaled(shape, 0.5), scaled(shape, 1.0), pixels, **fields)["example"]
    for views, factor in ("inputs", 1), ("reference_outputs", 1), ("outputs", 0.5):
        picture = example[views][0]["picture"]
        shown = decoded(picture["rgb"], np.uint8).reshape(-1, picture["width"], 3)
        np.testing.assert_allclose(shown, factor * pixels[0, ::3, ::3], atol=0.51)


def test_a_waveform_comes_as_sound(daemon):
    wave = np.sin(np.arange(2000, dtype=np.float32) / 9)[None]
    models = scaled(["N", 2000], 0.5), scaled(["N", 2000], 1.0)
    example = evaluate(daemon, *models, wave, example=True, metric="spectral")["example"]
    heard = decoded(example["outputs"][0]["sound"], np.int16) / 32767
    np.testing.assert_allclose(heard, wave[0] / 2, atol=1e-4)


def test_a_classifier_lists_its_top_classes(daemon):
    reference = conv_net()
    model, data = perturbed(reference), samples(reference, 1)
    assert "example" not in evaluate(daemon, model, reference, data)
    classes = evaluate(daemon, model, reference, data, example=True)["example"]["outputs"][0][
        "classes"
    ]
    assert [each["class"] for each in classes] == list(
        np.argsort(-run(model, data)["logits"][0])[:5]
    )


def test_a_reader_shows_its_transcript(daemon):
    g = Graph()
    model = g.model({g.op("Softmax", g.input("x", ["N", 8, 12]), out="y"): ["N", 8, 12]})
    letters = {letter: number for number, letter in enumerate("_abcdefghijk")}
    folder = archive(
        {"model.onnx": model.SerializeToString(), "vocab.json": json.dumps(letters).encode()}
    )
    data = 5 * np.eye(12, dtype=np.float32)[[[0, 2, 2, 5, 0, 5, 6, 0]]]
    example = evaluate(daemon, folder, folder, data, example=True)["example"]
    assert example["outputs"][0]["tokens"] == list("beef")

"""The passes fire on each family from each exporter, and keep the float model's results."""

import json
import os
from pathlib import Path

import chats
import families
import numpy as np
import onnx
import onnxruntime_genai
import pytest
from builders import run, sqnr_db
from harness import run_calibd
from qdq import Case

EXACT = {"form": "stored", "weights": "int16", "simplify": True, "rotate": False}
DECODERS = [name for name in families.NAMES if name.split("-")[0] in families.DECODERS]
ENCODERS = [name for name in families.NAMES if name not in DECODERS]
LAYER_NORMED, FUSED_ALREADY = ("phi", "gpt2"), ("phi3", "gpt2")


def load(name):
    return onnx.load(families.export(Path(os.environ["FAMILIES"]), name) / "model.onnx")


def tokens(*shape, seed=0):
    return np.random.default_rng(seed).integers(3, families.VOCABULARY, shape)


@pytest.mark.parametrize("name", DECODERS)
def test_decoder(daemon, name):
    family, model = name.split("-")[0], load(name)
    case = Case(daemon, model, {"input_ids": tokens(16, 12)}, batch_size=2)
    exact = case.quantize(**EXACT)
    fired = chats.fired(exact.report)
    assert fired.get("attention") == 2, chats.reasons(exact.report)["attention"]
    assert family == "gpt2" or fired.get("rotary") == 4, chats.reasons(exact.report)["rotary"]
    assert family in LAYER_NORMED or fired["rms_norm"] >= 5
    assert not {"Softmax", "IsNaN", "Neg", "Sqrt"} & set(exact.types)
    assert {"past_key_values.1.key", "present.1.key"} <= {
        name
        for node in exact.nodes.values()
        if node.op_type == "Attention"
        for name in [*node.input, *node.output]
    }
    for lengths, side in (([1], "left"), ([40], "left"), ([9, 2, 21], "left"), ([7, 4], "right")):
        assert chats.worst_db(model, exact.bytes, chats.feeds(model, lengths, side)) > 60

    default = case.quantize()
    fired = chats.fired(default.report)
    assert fired["attention"] == 2 and fired["gains"] >= (1 if family == "phi" else 3)
    assert family in FUSED_ALREADY or fired["merged_products"] >= 2
    assert not {node.domain for node in default.nodes.values()} - {""}
    assert chats.worst_db(model, default.bytes, chats.feeds(model, [9, 2, 21])) > 15


def encoder_inputs(model, batch, length, seed):
    rng = np.random.default_rng(seed)
    mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
    offered = {
        "pixel_values": rng.standard_normal((batch, 3, 32, 32), np.float32),
        "input_ids": tokens(batch, length, seed=seed),
        "token_type_ids": np.zeros((batch, length), np.int64),
        "attention_mask": (mask[:, ::-1] if seed % 2 else mask).astype(np.int64),
    }
    return {value.name: offered[value.name] for value in model.graph.input}


@pytest.mark.parametrize("name", ENCODERS)
def test_encoder(daemon, name):
    model = load(name)
    case = Case(daemon, model, encoder_inputs(model, 16, 12, 0), batch_size=4)
    others = [encoder_inputs(model, *sizes) for sizes in ((1, 1, 2), (3, 40, 4), (5, 7, 5))]
    exact = case.quantize(**EXACT)
    assert chats.worst_db(model, exact.bytes, others) > 60
    fired = chats.fired(exact.report)
    assert name.endswith("script") or fired["swapped_axes"] == 2
    assert fired["unread_rows"] == 3 and (name.startswith("vit") or fired["skip_padding"] == 9)

    rotated = case.quantize(rotate=True)
    assert not name.startswith("vit") or chats.fired(rotated.report)["gains"] >= 2
    assert chats.worst_db(model, rotated.bytes, others) > 15


@pytest.mark.parametrize("name", DECODERS)
def test_genai_decodes_what_the_float_model_does(name, tmp_path):
    """It reads two messages and then single tokens, beyond Gemma 2's window."""
    model, source = load(name), families.export(Path(os.environ["FAMILIES"]), name)
    np.savez(tmp_path / "prompts.npz", input_ids=tokens(16, 12))
    recipe = json.dumps(EXACT | {"target": "genai"})
    done = run_calibd(
        "quantize", source, tmp_path / "prompts.npz", "--recipe", recipe, "-o", tmp_path / "result"
    )
    assert done.returncode == 0, done.stderr
    loaded = onnxruntime_genai.Model(str(tmp_path / "result"))
    generator = onnxruntime_genai.Generator(loaded, onnxruntime_genai.GeneratorParams(loaded))
    for feed in chats.feeds(model, [30]):
        generator.append_tokens(feed["input_ids"].astype(np.int32))
        assert sqnr_db(run(model, feed)["logits"][0, -1], generator.get_logits().ravel()) > 60

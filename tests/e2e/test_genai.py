"""`target: genai`. The library itself loads these results in tests/families."""

import json

import chat_model
import chats
import numpy as np
import onnx
import pytest
from builders import dense_net, run, sqnr_db
from chat_model import ChatModel
from harness import run_calibd

EXACT = {"target": "genai", "form": "stored", "weights": "int16", "rotate": False}
PROMPTS = {"input_ids": ChatModel().prompts(16, 6)}


def quantize(daemon, model, **recipe):
    return daemon.quantize(daemon.calibrate(chat_model.folder(model), PROMPTS), **recipe)


def attributes(result, op_type):
    nodes = onnx.load_from_string(result.model).graph.node
    return [{a.name: a.i for a in node.attribute} for node in nodes if node.op_type == op_type]


@pytest.mark.parametrize(("window", "written"), [(10**7, -1), (11, 11), (70000, 70000)])
def test_attention_shares_its_cache_and_keeps_a_window_that_no_sample_reached(
    daemon, window, written
):
    model = ChatModel(window=window).build()
    result = quantize(daemon, model, **EXACT)
    found = attributes(result, "GroupQueryAttention")
    assert [node["local_window_size"] for node in found] == [written] * 2
    for feed in chats.feeds(model, [20]):
        expected = run(model, feed)["logits"][:, -1:]
        assert sqnr_db(expected, run(result.model, feed)["logits"]) > 60


def test_a_padded_prompt_gives_the_logits_of_its_own_last_token(daemon):
    model = ChatModel().build()
    feed = next(chats.feeds(model, [3, 8], "right"))
    actual = run(quantize(daemon, model, **EXACT).model, feed)["logits"]
    assert sqnr_db(run(model, feed)["logits"][[0, 1], [2, 7]], actual[:, 0]) > 60


def test_four_bits_come_in_groups_of_32_and_the_table_is_the_heads(daemon):
    result = quantize(daemon, ChatModel().build(), target="genai", weights="int4")
    graph = onnx.load_from_string(result.model).graph
    products = [node for node in graph.node if node.op_type == "MatMulNBits"]
    assert [len(node.input) > 3 for node in products] == [False] * 2 * 4 + [True]
    sizes = {node["block_size"] for node in attributes(result, "MatMulNBits")}
    assert sizes == {attributes(result, "GatherBlockQuantized")[0]["block_size"]} == {32}
    assert result.report["check"]["sqnr_db"] > 10


def test_the_command_writes_a_folder_with_its_configuration(tmp_path):
    source = tmp_path / "export"
    source.mkdir()
    onnx.save(ChatModel(width=512).build(), source / "decoder.onnx")
    (source / "config.json").write_text(json.dumps(chat_model.CONFIG))
    (source / "generation_config.json").write_text('{"eos_token_id": [9, 2], "top_k": 5}')
    np.savez(tmp_path / "prompts.npz", **PROMPTS)
    command = ("quantize", source, tmp_path / "prompts.npz", "--recipe", '{"target": "genai"}')
    assert "give -o a folder" in run_calibd(*command, "-o", tmp_path / "a.onnx").stderr
    assert run_calibd(*command, "-o", tmp_path / "result").returncode == 0
    config = json.loads((tmp_path / "result" / "genai_config.json").read_text())
    model, decoder = config["model"], config["model"]["decoder"]
    assert (model["eos_token_id"], model["pad_token_id"], config["search"]["top_k"]) == (
        [9, 2],
        9,
        5,
    )
    assert (model["context_length"], model["vocab_size"]) == (64, 256)
    assert config["search"]["chunk_size"] == 256
    assert (decoder["num_hidden_layers"], decoder["num_key_value_heads"]) == (2, 2)
    written = tmp_path / "result" / decoder["filename"]
    assert written.stat().st_size < 1e6 < written.with_suffix(".onnx_data").stat().st_size
    assert onnx.load(written).graph.output[0].type.tensor_type.shape.dim[1].dim_value == 1


@pytest.mark.parametrize(
    ("upload", "recipe", "cause"),
    [
        (lambda: chat_model.folder(ChatModel(ahead=1).build()), {}, "its mask does more"),
        (lambda: chat_model.folder(ChatModel().build(), {}), {}, "no config.json beside it gives"),
        (lambda: ChatModel().build(), {"simplify": False}, "simplify"),
        (lambda: ChatModel().build(), {"operators": "standard"}, "operators"),
        (dense_net, {}, "decoder"),
    ],
)
def test_what_the_library_could_not_run_is_refused(daemon, upload, recipe, cause):
    calibration = daemon.calibrate(upload())
    response = daemon.start_quantize(calibration, target="genai", form="stored", **recipe)
    assert cause in daemon.failure(response)["detail"]


def test_a_prompt_is_read_whole_if_its_last_position_changes_the_angles(daemon):
    result = quantize(daemon, ChatModel(stretches=True).build(), **EXACT)
    assert "chunk_size" not in result.report["genai_config"]["search"]

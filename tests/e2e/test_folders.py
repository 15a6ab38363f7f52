"""A folder of models comes back as a folder, and an encoder's decoders learn from its outputs."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest
from builders import Graph, dense_net, npz, run, samples, sqnr_db
from harness import run_calibd
from PIL import Image

WIDTH, VOCABULARY, START, FORCED = 64, 40, 1, 7
CACHE = "past_key_values.0.decoder.key"
ENCODED = "past_key_values.0.encoder.key"


def encoder():
    g = Graph()
    hidden = g.linear(g.input("features", ["N", 6, WIDTH]), WIDTH, WIDTH, out="last_hidden_state")
    return g.model({hidden: ["N", 6, WIDTH]})


def decoder(cached):
    """The next token follows from the last one and from the mean of the encoder's output."""
    g = Graph(seed=1)
    tokens = g.input("input_ids", ["N", "tokens"], np.int64)
    own = g.op("Gather", g.weight(VOCABULARY, WIDTH), tokens)
    keys = g.op("Unsqueeze", own, np.array([1]))
    outputs = {"logits": ["N", "tokens", VOCABULARY], "present.0.decoder.key": None}
    if cached:
        past = g.input(CACHE, ["N", 1, "past", WIDTH])
        g.op("Concat", past, keys, axis=2, out="present.0.decoder.key")
        heard = g.input(ENCODED, ["N", 1, "length", WIDTH])
    else:
        g.op("Identity", keys, out="present.0.decoder.key")
        states = g.input("encoder_hidden_states", ["N", "length", WIDTH])
        heard = g.op("Unsqueeze", states, np.array([1]), out="present.0.encoder.key")
        outputs[heard] = None
    mixed = g.op("Add", own, g.op("Mul", g.op("ReduceMean", heard, axes=[2], keepdims=0), 3.0))
    g.linear(g.op("Tanh", g.linear(mixed, WIDTH, WIDTH)), WIDTH, VOCABULARY, out="logits")
    return g.model({name: shape or ["N", 1, "seen", WIDTH] for name, shape in outputs.items()})


def greedy(features, length):
    states = run(encoder(), {"features": features[None]})["last_hidden_state"]
    tokens = [START, FORCED]
    while len(tokens) < length:
        fed = {"input_ids": np.array([tokens]), "encoder_hidden_states": states}
        tokens.append(int(run(decoder(False), fed)["logits"][0, -1].argmax()))
    return states, np.array([tokens])


@pytest.fixture
def export(tmp_path):
    folder = tmp_path / "export"
    (folder / "onnx").mkdir(parents=True)
    onnx.save(
        encoder(), folder / "onnx/encoder_model.onnx", save_as_external_data=True, location="e.bin"
    )
    onnx.save(decoder(False), folder / "onnx/decoder_model.onnx")
    onnx.save(decoder(True), folder / "onnx/decoder_with_past_model.onnx")
    settings = {"decoder_start_token_id": START, "forced_decoder_ids": [[1, FORCED]]}
    (folder / "config.json").write_text(json.dumps(settings))
    (folder / "vocabulary é.txt").write_text("one\ntwo\n")
    (folder / "model.safetensors").write_bytes(b"float weights")
    (tmp_path / "data.npz").write_bytes(npz(samples(encoder(), 8)))
    return folder


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_an_export_comes_back_whole(export, tmp_path):
    out, report = tmp_path / "small", tmp_path / "report.json"
    done = run_calibd("quantize", export, tmp_path / "data.npz", "-o", out, "--report", report)
    assert done.returncode == 0, done.stderr
    assert files(out) == files(export) - {"model.safetensors", "onnx/e.bin"}
    assert "model.safetensors is left out" in done.stderr
    assert (out / "vocabulary é.txt").read_text() == "one\ntwo\n"
    reports = json.loads(report.read_text())
    assert [reports[name]["check"]["metric"] for name in sorted(reports)][:2] == ["kl", "kl"]

    states, tokens = greedy(samples(encoder(), 1, seed=9)["features"][0], 10)
    fed = {"input_ids": tokens, "encoder_hidden_states": states}
    small = (out / "onnx/decoder_model.onnx").read_bytes()
    assert len(small) < 0.8 * decoder(False).ByteSize()
    assert sqnr_db(run(decoder(False), fed)["logits"], run(small, fed)["logits"]) > 20


def generation(daemon, decoders, data, **fields):
    body = {
        "encoder": daemon.upload_model(encoder()),
        "decoders": [daemon.upload_model(model) for model in decoders],
        "dataset": daemon.upload_dataset(data),
        "prompt": [START, FORCED],
    }
    return daemon.post("/v1/generations", body | fields)


@pytest.mark.parametrize("decoders", [[False], [False, True]], ids=["uncached", "cached"])
def test_decoders_are_fed_the_float_models_greedy_tokens(daemon, decoders):
    data = samples(encoder(), 5)
    models = [decoder(cached) for cached in decoders]
    made = daemon.succeed(generation(daemon, models, data, max_tokens=9))["result"]
    assert (made["samples"], made["tokens"], len(made["datasets"])) == (5, 45, len(models))

    # A model's perplexity on the data set is a digest of every token and state in it.
    losses = []
    for features in data["features"]:
        states, tokens = greedy(features, 9)
        logits = run(models[0], {"input_ids": tokens, "encoder_hidden_states": states})["logits"][0]
        losses += [np.log(np.exp(logits[i]).sum()) - logits[i, tokens[0, i + 1]] for i in range(8)]
    result = daemon.evaluate(
        model=daemon.upload_model(models[0]),
        dataset=made["datasets"][0],
        fit=made["fit"],
        metric="perplexity",
    )
    assert result["score"] == pytest.approx(np.exp(np.mean(losses)), rel=1e-4)


def test_generation_stops_at_an_end_token(daemon):
    data = samples(encoder(), 1)
    tokens = list(greedy(data["features"][0], 6)[1][0])
    made = daemon.succeed(generation(daemon, [decoder(False)], data, end_tokens=[int(tokens[4])]))
    assert made["result"]["tokens"] == tokens.index(tokens[4], 2)


def test_what_cannot_generate_says_why(daemon):
    data = samples(encoder(), 1)
    assert "first step" in daemon.failure(generation(daemon, [decoder(True)], data))["detail"]
    assert "input_ids" in daemon.failure(generation(daemon, [dense_net()], data))["detail"]
    assert "prompt" in generation(daemon, [decoder(False)], data, prompt=[None]).problem(422)


def test_a_folder_that_holds_files_is_not_written_over(export, tmp_path):
    before = files(export)
    done = run_calibd("quantize", export, tmp_path / "data.npz", "-o", export)
    assert done.returncode != 0 and "name a new folder" in done.stderr
    assert files(export) == before


def test_a_failure_names_the_model_and_leaves_nothing(export, tmp_path):
    onnx.save(dense_net(), export / "other.onnx")
    done = run_calibd("quantize", export, tmp_path / "data.npz", "-o", tmp_path / "small")
    assert done.returncode != 0 and "other.onnx: " in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"export", "data.npz"}


def test_a_model_with_no_weights_is_kept(tmp_path):
    folder = tmp_path / "export"
    folder.mkdir()
    g = Graph()
    onnx.save(g.model({g.op("Relu", g.input("input", ["N", 16])): ["N", 16]}), folder / "pre.onnx")
    onnx.save(dense_net(), folder / "model.onnx")
    (tmp_path / "data.npz").write_bytes(npz(samples(dense_net())))
    done = run_calibd("quantize", folder, tmp_path / "data.npz", "-o", tmp_path / "small")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "small/pre.onnx").read_bytes() == (folder / "pre.onnx").read_bytes()
    assert (tmp_path / "small/model.onnx").read_bytes() != (folder / "model.onnx").read_bytes()


QUICK = ("--recipe", '{"method": "minmax"}')


def write(folder, contents):
    """Models, arrays, text, or anything else as JSON, under their names."""
    for name, content in contents.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, onnx.ModelProto):
            onnx.save(content, path)
        elif isinstance(content, np.ndarray):
            np.save(path, content)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def quantize(*arguments, **options):
    done = run_calibd("quantize", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done


def rows():
    return samples(dense_net())["input"]


def test_an_existing_folder_is_filled_and_not_replaced(tmp_path):
    write(tmp_path, {"m/model.onnx": dense_net(), "x.npy": rows(), "out/.gitattributes": "*"})
    out = tmp_path / "out"
    out.chmod(0o700)
    before = out.stat()
    quantize("../m", "../x.npy", "-o", ".", "--report", "report.json", *QUICK, cwd=out)
    assert (out.stat().st_ino, out.stat().st_mode) == (before.st_ino, before.st_mode)
    assert sorted(os.listdir(out)) == [".gitattributes", "model.onnx", "report.json"]


def test_the_report_may_lie_in_a_new_output_folder(tmp_path):
    write(tmp_path, {"m/model.onnx": dense_net(), "x.npy": rows()})
    command = ("m", "x.npy", "-o", "out/", *QUICK, "--report")
    refused = run_calibd("quantize", *command, "out/model.onnx", cwd=tmp_path)
    assert refused.returncode == 2 and "the same file" in refused.stderr
    quantize(*command, "out/report.json", cwd=tmp_path)
    assert sorted(os.listdir(tmp_path / "out")) == ["model.onnx", "report.json"]


@pytest.mark.parametrize("data", ["m/data/x.npy", "m"])
def test_the_result_holds_no_data(tmp_path, data):
    kept = {"model.onnx": dense_net(), "config.json": {}, "README.md": "A model."}
    private = {"data/x.npy": rows(), "data/notes.docx": "private", "recipe": {"method": "minmax"}}
    write(tmp_path / "m", kept | private)
    done = quantize("m", data, "-o", "out/", "--recipe", "@m/recipe", cwd=tmp_path)
    assert files(tmp_path / "out") == set(kept)
    assert "data/notes.docx and 2 more are left out" in done.stderr


def test_the_weights_of_other_modules_stay(tmp_path):
    modules = [{"path": ""}, {"path": "2_Dense"}]
    kept = {
        "onnx/model.onnx": dense_net(),
        "modules.json": modules,
        "2_Dense/model.safetensors": "",
    }
    spare = dict.fromkeys(["model.safetensors", "step-9/model.safetensors", "rust_model.ot"], "")
    write(tmp_path / "m", kept | spare)
    write(tmp_path, {"x.npy": rows()})
    quantize("m", "x.npy", "-o", "out/", *QUICK, cwd=tmp_path)
    assert files(tmp_path / "out") == set(kept)


def with_external_data(folder, name, location):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    external = {"save_as_external_data": True, "size_threshold": 0, "location": location}
    onnx.save(dense_net(), folder / name, **external)


def test_variants_are_copied_and_the_configuration_promises_only_what_is_there(tmp_path):
    for name in ("model.onnx", "model_fp16.onnx"):
        with_external_data(tmp_path / "m/onnx", name, f"{name}_data")
    config = '{"limit": Infinity, "eps": 1e-12,\n"transformers.js_config" : %s, "last": "é"}'
    write(
        tmp_path, {"m/config.json": config % '{"use_external_data_format": true}', "x.npy": rows()}
    )
    quantize("m", "x.npy", "-o", "out/", *QUICK, cwd=tmp_path)
    assert files(tmp_path / "out") == files(tmp_path / "m") - {"onnx/model.onnx_data"}
    old, new = (tmp_path / each / "onnx/model_fp16.onnx" for each in ("m", "out"))
    assert new.read_bytes() == old.read_bytes()
    promised = '{"use_external_data_format": {"model_fp16.onnx": 1}}'
    assert (tmp_path / "out/config.json").read_text() == config.replace('" :', '":') % promised


@pytest.mark.parametrize("model", ["m", "m/net.onnx"])
def test_one_calibration_gives_the_variants_under_the_loaders_names(start_daemon, tmp_path, model):
    daemon = start_daemon()
    with_external_data(tmp_path / "m", "net.onnx", "weights")
    write(tmp_path, {"m/net_q4.onnx": dense_net(), "m/config.json": {"a": 1}, "x.npy": rows()})
    write(tmp_path, {"m/onnx/model.onnx_data": "left by an earlier export"})
    flags = ("--variants", "fp32,q8", "--url", daemon.url, *QUICK)
    done = quantize(model, "x.npy", "-o", "out", *flags, cwd=tmp_path)
    out = tmp_path / "out"
    models = {"onnx/model.onnx", "onnx/model_quantized.onnx"}
    assert files(out) == models | {"onnx/model.onnx_data", "config.json"}
    promised = {"use_external_data_format": {"model.onnx": 1}}
    assert json.loads((out / "config.json").read_text()) == {
        "a": 1,
        "transformers.js_config": promised,
    }
    expected = run(dense_net(), {"input": rows()})["logits"]
    full, small = (run(out / name, {"input": rows()})["logits"] for name in sorted(models))
    np.testing.assert_array_equal(full, expected)
    assert sqnr_db(expected, small) > 25
    table = done.stdout.splitlines()[1:3]
    assert "the original" in table[0] and "SQNR" in table[1]
    assert len(daemon.get("/v1/calibrations").json["items"]) == 1


def test_without_float32_the_float16_model_is_the_original_of_the_variants(tmp_path):
    write(tmp_path, {"m/onnx/model_fp16.onnx": dense_net(), "x.npy": rows()})
    old = tmp_path / "m/onnx/model_quantized.onnx"
    quantize(
        "m", "-o", old, "--recipe", '{"weights": "int4", "activations": "float"}', cwd=tmp_path
    )
    write(tmp_path, {"data/x.npy": rows(), "data/labels.npy": np.arange(len(rows()))})
    done = quantize("m", "data", "-o", "out", "--variants", "q8", *QUICK, cwd=tmp_path)
    assert files(tmp_path / "out") == {"onnx/model_quantized.onnx"}
    assert (tmp_path / "out/onnx/model_quantized.onnx").read_bytes() != old.read_bytes()
    assert "model_quantized.onnx is left out, as an earlier variant" in done.stderr
    assert "warning: targets_skipped: onnx/model_quantized.onnx: " in done.stderr


def test_the_configuration_gives_each_variants_type_of_cache(tmp_path):
    write(tmp_path, {"m/onnx/decoder.onnx": decoder(True), "m/config.json": {}})
    data = samples(decoder(True), 16)
    (tmp_path / "x.npz").write_bytes(npz(data | {"input_ids": data["input_ids"] % VOCABULARY}))
    quantize("m", "x.npz", "-o", "out", "--variants", "q4f16,q4,fp16", cwd=tmp_path)
    narrow = set()
    for variant in ("q4f16", "q4", "fp16"):
        inputs = onnx.load(tmp_path / f"out/onnx/decoder_{variant}.onnx").graph.input
        cache = next(each for each in inputs if each.name == CACHE)
        if cache.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
            narrow.add(variant)
    assert narrow == {"q4f16", "fp16"}
    assert json.loads((tmp_path / "out/config.json").read_text())["transformers.js_config"] == {
        "dtype": "q4f16",
        "kv_cache_dtype": dict.fromkeys(narrow, "float16"),
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-o out --variants q8,q5", "'q5' is no variant"),
        ("-o out.onnx --variants q8", "writes a folder"),
        ('-o out --variants q8 --recipe {"weights":"int4"}', "its own weights"),
        ("-o out --variants fp32", "no float32 original"),
    ],
)
def test_variants_that_cannot_be_made_are_refused(tmp_path, arguments, cause):
    write(tmp_path, {"m/model_fp16.onnx": dense_net(), "x.npy": rows()})
    done = run_calibd("quantize", "m", "x.npy", *arguments.split(), cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr


def table_of_tokens():
    g = Graph()
    tokens = g.input("input_ids", ["N", "tokens"], np.int64)
    g.op("Gather", g.weight(VOCABULARY, WIDTH), tokens, out="inputs_embeds")
    return g.model({"inputs_embeds": ["N", "tokens", WIDTH]})


def reader_of_embeddings():
    g = Graph(seed=2)
    embeddings = g.input("inputs_embeds", ["N", "tokens", WIDTH])
    mask = g.op("Cast", g.input("attention_mask", ["N", "tokens"], np.int64), to=1)
    masked = g.op("Mul", embeddings, g.op("Unsqueeze", mask, np.array([2])))
    g.linear(masked, WIDTH, VOCABULARY, out="logits")
    return g.model({"logits": ["N", "tokens", VOCABULARY]})


WORDS = {f"w{index}": index for index in range(VOCABULARY)}
TOKENIZER = {
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": WORDS, "unk_token": "w0"},
}
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, (12, 9))
LINES = "\n".join(" ".join(f"w{token}" for token in row) for row in TOKENS)


def test_a_model_gets_the_outputs_of_the_one_before_it(tmp_path):
    models = {"decoder.onnx": reader_of_embeddings(), "embed_tokens.onnx": table_of_tokens()}
    write(tmp_path / "m", models | {"tokenizer.json": TOKENIZER})
    write(tmp_path, {"data/captions.txt": LINES})
    flags = ("--report", "report.json", *QUICK)
    done = quantize("m", "data", "-o", "out", *flags, cwd=tmp_path)
    assert "passed over" not in done.stderr
    reports = json.loads((tmp_path / "report.json").read_text())
    assert [reports[name]["samples"] for name in models] == [12, 12]

    fed = run(table_of_tokens(), {"input_ids": TOKENS}) | {"attention_mask": np.ones_like(TOKENS)}
    expected = run(reader_of_embeddings(), fed)["logits"]
    assert sqnr_db(expected, run(tmp_path / "out/decoder.onnx", fed)["logits"]) > 25


def towers(*names):
    """A model with these inputs, each of which has an output of its own."""
    g = Graph()
    outputs = {}
    for name in names:
        if name == "input_ids":
            rows = g.op("Gather", g.weight(VOCABULARY, WIDTH), g.input(name, ["N", 9], np.int64))
        else:
            rows = g.op("Reshape", g.input(name, ["N", 3, 8, 8]), np.array([0, 3, WIDTH]))
        outputs[g.linear(rows, WIDTH, WIDTH, out=f"of_{name}")] = ["N", None, WIDTH]
    return g.model(outputs)


def test_a_model_with_both_towers_gets_their_samples_in_pairs(tmp_path):
    models = {
        "model.onnx": towers("input_ids", "pixel_values"),
        "text_model.onnx": towers("input_ids"),
        "vision_model.onnx": towers("pixel_values"),
    }
    write(tmp_path / "m", models | {"tokenizer.json": TOKENIZER})
    write(tmp_path, {"data/captions.txt": LINES})
    for index in range(5):
        pixels = np.random.default_rng(index).integers(0, 256, (16, 16, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"data/{index}.png")
    flags = ("--fit", '{"preprocess": {"resize": 8}}', "--report", "report.json", *QUICK)
    done = quantize("m", "data", "-o", "out", *flags, cwd=tmp_path)
    assert "passed over" not in done.stderr
    reports = json.loads((tmp_path / "report.json").read_text())
    assert [reports[name]["samples"] for name in models] == [12, 12, 5]


@pytest.mark.parametrize("name", ["my bert", "Ann's", "a$HOME`id`|b"])
def test_a_folder_without_onnx_gets_its_export_command(tmp_path, name):
    write(tmp_path, {f"{name}/config.json": {"architectures": ["BertForTokenClassification"]}})
    done = run_calibd("quantize", name, "-o", "out/", cwd=tmp_path)
    arguments = done.stderr.partition("optimum-cli export onnx")[2]
    shown = subprocess.check_output(f"printf '%s\\n' {arguments}", shell=True, text=True)
    assert shown.splitlines() == ["--model", name, "--task", "token-classification", "exported/"]

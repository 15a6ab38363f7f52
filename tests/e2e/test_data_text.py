"""Text becomes the inputs of encoders and decoders. tests/parity compares ids with `tokenizers`."""

import gzip
import json

import builders
import numpy as np
import onnx
import pytest
from batches import describe, feed, port, refused
from builders import archive
from harness import npz, run_calibd
from language import decoder, folder, ids, spelled, tokenizer

IDS, MASK, TYPES, POSITIONS = (
    port(name, [None, None], "i8")
    for name in ("input_ids", "attention_mask", "token_type_ids", "position_ids")
)
PAST = port("past_key_values.0.key", [None, 2, None, 4])
BERT, PLAIN = folder(), folder(tokenizer(post_processor=None))
TEXTS = ["The cats sat.", "Café, dog", "zebra ran"]
TOKENS = ["the cat ##s sat .", "cafe , dog", "[UNK] ran"]
EXPECTED = [f"[CLS] {tokens} [SEP]" for tokens in TOKENS]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


FORMS = {
    "lines": "\n".join(TEXTS),
    "from Windows": "\ufeff" + "\r\n\r\n".join(TEXTS) + "\r\n \r\n",
    "from an old Mac": "\r".join(TEXTS),
    "UTF-16": "\r\n".join(TEXTS).encode("utf-16"),
    "gzipped": gzip.compress("\n".join(TEXTS).encode()),
    "one file in a folder": archive(
        {"d/all.txt": "\n".join(TEXTS), "d/README.md": "dog", "d/labels.txt": "a\nb\nc"}
    ),
    "documents": archive({f"{i}.txt": text.replace(" ", "\n") for i, text in enumerate(TEXTS)}),
    "JSON documents": archive(
        {f"{i}.json": json.dumps({"id": i, "text": t}) for i, t in enumerate(TEXTS)}
    ),
    "a JSON list": json.dumps(TEXTS),
    "a JSON column": json.dumps({"review": TEXTS, "label": [0, 1, 0]}),
    "JSON Lines": lines({"id": f"r{i}", "text": text, "label": i} for i, text in enumerate(TEXTS)),
    "JSON Lines with gaps": lines([{"text": None}, *({"text": text} for text in TEXTS), {}]),
    "JSON Lines in a folder": archive(
        {"a.jsonl": lines({"text": text} for text in TEXTS), "info.json": '{"name": "dog"}'}
    ),
    "a JSON array named like JSON Lines": archive(
        {"a.jsonl": json.dumps([{"text": text} for text in TEXTS], indent=1)}
    ),
    "pandas' JSON": json.dumps({"text": dict(enumerate(TEXTS)), "y": dict.fromkeys(range(3), 1)}),
    "CSV": ",sentence,label\n" + "".join(f'{i},"{text}",1\n' for i, text in enumerate(TEXTS)),
    "CSV of one column": archive({"a.csv": "review\n" + "\n".join(f'"{t}"' for t in TEXTS)}),
    "TSV with no header": "".join(f"{text}\t1\n" for text in TEXTS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_ids(form):
    assert spelled(feed(FORMS[form], IDS, model=BERT)) == EXPECTED
    assert describe(FORMS[form])["samples"] == 3 + 2 * ("gaps" in form)


@pytest.mark.parametrize(
    "texts",
    [
        ["[music] the cat", "dog"],
        ["[1] The cat", "[2] The dog"],
        ["-- the cat", "dog"],
        ["{name} sat", "{{dog}}"],
        ["Cat, dog", "Dog, cat", "Mat, cat"],
        ['"The cat" sat', '"The dog'],
        ["BMW sat on the mat, and the cat ran", "dog"],
    ],
)
def test_lines_that_look_like_another_format(texts):
    expected = spelled(feed(json.dumps(texts), IDS, model=BERT))
    assert spelled(feed("\n".join(texts), IDS, model=BERT)) == expected


def test_a_chosen_column_is_text_even_where_most_cells_are_numbers():
    fed = feed("a,b\n1,cat\n2,3\n4,5\n", IDS, model=PLAIN, columns=["b"])
    assert spelled(fed) == ["cat", "[UNK]", "[UNK]"]


def test_quotes_in_a_tsv_are_text():
    fed = feed('text\tlabel\n"cat\t0\ndog" sat\t1\n', IDS, model=PLAIN)
    assert spelled(fed) == ["[UNK] cat", "dog [UNK] sat"]


def test_the_tokenizer_of_the_data_comes_before_the_models():
    data = archive(
        {"t/tokenizer.json": json.dumps(tokenizer()), "t/vocab.txt": "a", "x.txt": "cat"}
    )
    assert spelled(feed(data, IDS, model=PLAIN)) == ["[CLS] cat [SEP]"]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("query,passage\ncat sat,the dog ran on the mat\n", {}),
        (lines([{"b": "the dog ran on the mat", "a": "cat sat"}]), {"columns": ["a", "b"]}),
        (json.dumps([["cat sat", "the dog ran on the mat"]]), {}),
    ],
)
def test_pairs_have_types_and_the_longer_text_is_cut(data, options):
    fed = feed(data, IDS, TYPES, MASK, model=BERT, text={"length": 8}, **options)
    assert spelled(fed) == ["[CLS] cat sat [SEP] the dog ran [SEP]"]
    assert fed.all("token_type_ids").tolist() == [[0] * 4 + [1] * 4]
    assert "text_cut" in fed.notes


def test_a_fixed_length_is_padded_and_masked():
    inputs = [port(name, [2, 5], "i4") for name in ("ids", "input_mask:0", "position_ids")]
    fed = feed("cat\nthe dog sat on the mat", *inputs, model=BERT)
    assert spelled(fed, "ids") == ["[CLS] cat [SEP] [PAD] [PAD]", "[CLS] the dog sat [SEP]"]
    assert fed.all("input_mask:0").tolist() == [[1, 1, 1, 0, 0], [1] * 5]
    assert fed.all("position_ids").tolist() == [[0, 1, 2, 3, 4]] * 2


def test_batches_are_of_one_length_unless_padding_is_asked_for():
    data = "cat\ndog sat\nmat"
    assert feed(data, IDS, model=BERT, batch_size=3).shapes("input_ids") == [(2, 3), (1, 4)]
    fed = feed(data, IDS, model=BERT, batch_size=3, text={"pad": True, "length": 6})
    assert fed.shapes("input_ids") == [(3, 6)]


def test_length_and_positions_follow_the_models_files():
    config = {"model_type": "roberta", "max_position_embeddings": 6, "limit": [0, float("inf")]}
    model = folder(config=config, tokenizer_config={"model_max_length": int(1e30)})
    fed = feed("the cat sat on the mat", IDS, POSITIONS, model=model)
    assert fed.all("position_ids").tolist() == [[1, 2, 3, 4, 5]]
    assert feed("cat " * 9000, IDS, model=BERT).shapes("input_ids") == [(1, 512)]


def test_labels_stay_with_their_rows():
    fed = feed("text,label\ncat,4\n,5\ndog,6\n", IDS, model=BERT, labels="label")
    assert spelled(fed) == ["[CLS] cat [SEP]", "[CLS] [SEP]", "[CLS] dog [SEP]"]
    assert fed.all("label").tolist() == [4, 5, 6]


def test_the_unit_of_several_files_is_guessed_or_given():
    long = archive({"a.txt": "cat\n" * 30, "b.txt": "dog\n" * 30})
    assert len(feed(long, IDS, model=BERT).batches) == 60
    stray = archive({"a.txt": "cat\n" * 30 + "\n" + "cat\n" * 30, "b.txt": "dog\n" * 30})
    assert len(feed(stray, IDS, model=BERT).batches) == 90
    assert len(feed(long, IDS, model=BERT, text={"unit": "file"}).batches) == 2
    assert len(feed(FORMS["documents"], IDS, model=BERT, text={"unit": "line"}).batches) == 7
    assert "each text file is one" in feed(FORMS["documents"], IDS, model=BERT).notes["text_unit"]


def test_a_decoder_gets_running_text_and_an_empty_past():
    inputs = [IDS, MASK, POSITIONS, PAST, port("use_cache_branch", [1], "?")]
    data = "the cat\n\nsat on the\nmat dog ran"
    fed = feed(data, *inputs, model=PLAIN, text={"length": 3}, batch_size=2)
    assert spelled(fed) == ["the cat sat", "on the mat", "dog ran"]
    assert fed.shapes(PAST["name"]) == [(2, 2, 0, 4), (1, 2, 0, 4)]
    assert fed.batches[0]["attention_mask"].tolist() == [[1, 1, 1]] * 2
    assert fed.batches[0]["position_ids"].tolist() == [[0, 1, 2]] * 2
    assert fed.all("use_cache_branch").tolist() == [False] * 2


def test_running_text_loses_nothing_between_blocks():
    fed = feed("the cats sat " * 200_000, IDS, PAST, model=PLAIN, text={"length": 100_000})
    assert fed.all("input_ids").ravel().tolist() == ids("the cat ##s sat") * 200_000


CHAT = [{"role": "user", "content": "cat"}, {"role": "assistant", "content": "sat"}]
PARTS = [{"role": "user", "content": [{"type": "text", "text": t} for t in ("dog", "ran")]}]


@pytest.mark.parametrize(
    "data",
    [
        lines([{"id": "a", "messages": CHAT}, {"id": "b", "messages": PARTS}]),
        lines({"conversations": [{"from": "human", "value": t}]} for t in ("cat sat", "dog ran")),
        lines([{"prompt": "cat", "completion": "sat"}, {"prompt": "dog", "completion": "ran"}]),
        archive({"a.txt": "cat sat", "b.txt": "dog\nran"}),
    ],
)
def test_chats_and_documents_are_parted_and_each_sequence_has_its_start(data):
    model = folder(config={"architectures": ["LlamaForCausalLM"], "eos_token_id": [4]})
    fed = feed(data, IDS, model=model, text={"length": 4})
    assert spelled(fed) == ["[CLS] cat sat </s>", "[CLS] dog ran"]


def test_a_decoder_needs_only_token_ids_and_may_be_given_a_past():
    tokens = np.array([[5, 6, 7]])
    (batch,) = feed(tokens, IDS, MASK, POSITIONS, PAST).batches
    assert [array.tolist() for array in batch.values()][1:3] == [[[1, 1, 1]], [[0, 1, 2]]]
    data = {"input_ids": tokens, PAST["name"]: np.ones((1, 2, 2, 4))}
    (batch,) = feed(data, IDS, MASK, POSITIONS, PAST).batches
    assert [array.tolist() for array in batch.values()][1:3] == [[[1] * 5], [[2, 3, 4]]]


@pytest.mark.parametrize(
    "files",
    [
        {"genai_config": {"model": {"decoder": {"head_size": 8}}}},
        {"config": {"hidden_size": 32, "num_attention_heads": 4}},
    ],
)
def test_the_size_of_a_head_comes_from_the_models_files(files):
    past = port("past_key_values.0.key", [None, 2, None, None])
    assert feed("cat sat", IDS, past, model=folder(**files)).shapes(past["name"]) == [(1, 2, 0, 8)]
    with refused(r"missing_input.*'past_key_values.0.key'.*\[\]"):
        feed("cat sat", IDS, past, model=BERT)


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"normalizer": {"type": "Nmt"}}, "unsupported_tokenizer.*normalizer 'Nmt'"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "unsupported_tokenizer.*'UnicodeScripts'"),
        ({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "[a"}}}, r"pattern '\[a'"),
        ({"model": {"type": "BPE", "vocab": {"a": 0}, "dropout": 0.1}}, "'dropout'"),
        ({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": ["a b"]}}, "invalid_tok.*merges"),
        ({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}] * 40}}, "the limit"),
    ],
)
def test_steps_that_are_not_supported_are_named(changes, pattern):
    with refused(pattern):
        feed("cat", IDS, model=folder(tokenizer(**changes)))


@pytest.mark.parametrize(
    ("data", "options", "pattern"),
    [
        ("cat", {"model": None}, "tokenizer_required"),
        ("the cat\nthe café".encode("cp1252"), {}, "invalid_encoding.*line 2.*UTF-8"),
        (lines([{"a": "cat", "b": "dog"}] * 2), {}, r"columns_required.*\(a, b\)"),
        (lines([{"a": "cat"}] * 2), {"columns": ["b"]}, "columns names 'b'.*from: a"),
        ("text,y\ncat,1\ncafé,0".encode("cp1252"), {}, "invalid_encoding.*'text'.*line 3"),
        (json.dumps({"version": "cat", "data": [{"qas": [{"text": "dog"}]}]}), {}, "holds objects"),
        ('{"text": "cat"}\n{"text": "café"}'.encode("cp1252"), {}, "invalid_encoding.*record 2"),
        ('// exported\n{"text": "cat"}', {}, "not valid JSON.*line 1"),
        ("```csv\ntext,y\ncat,1\n```", {}, "fence"),
        ("the cat".encode("utf-16-le"), {}, "without a byte-order mark"),
        ("year,stars\n1999,4\n2001,5", {}, "no column of text"),
        ("cat", {"text": {"length": 2}}, "no room"),
        ("cat", {"text": {"size": 2}}, "size"),
        ("cat", {"columns": ["text"]}, "option_unused: columns"),
        (np.ones((1, 2), "i8"), {"text": {"length": 2}}, "option_unused: text"),
        ("cat " * 4_200_000, {}, "text_too_large.*16 MiB"),
        ("e" + "\u0301" * 300, {}, "text_too_large.*combining marks"),
    ],
    ids=range(17),
)
def test_mistakes_are_named(data, options, pattern):
    with refused(pattern):
        feed(data, IDS, **{"model": BERT} | options)


def test_text_for_a_model_that_takes_none_is_named():
    with refused("is text, but the model has no input for token ids"):
        feed("the cat", port("x", [None, 4]), model=BERT)


@pytest.mark.parametrize("inputs", [[IDS], [IDS, PAST]])
@pytest.mark.parametrize("line", ["the cat sat{}\n", '{{"text": "the cat sat{}", "label": 1}}\n'])
def test_memory_does_not_grow_with_the_lines(inputs, line):
    def peak(count):
        data = "".join(line.format(" on" * (i % 3)) for i in range(count))
        return feed(data, *inputs, model=BERT, quiet=True, num_samples=50).peak_bytes

    # Running text is tokenized in blocks, and memory settles only after the first few.
    assert peak(600_000) - peak(300_000) < 2 << 20


def test_text_gives_the_ranges_of_its_ids(daemon):
    model = archive(
        {
            "onnx/model.onnx": builders.transformer().SerializeToString(),
            "tokenizer.json": json.dumps(tokenizer()),
        }
    )
    rows = [np.array([ids(tokens)]) for tokens in EXPECTED]
    arrays = {
        f"{i}.npz": npz({"input_ids": row, "attention_mask": np.ones_like(row)})
        for i, row in enumerate(rows)
    }
    expected, actual = (
        daemon.ranges(daemon.calibrate(model, data), method="minmax")["ranges"]
        for data in (archive(arrays), FORMS["lines"].encode())
    )
    assert actual == expected


@pytest.mark.parametrize("build", [builders.transformer, decoder])
def test_a_folder_and_a_text_file_need_no_option(tmp_path, build):
    (tmp_path / "m/onnx").mkdir(parents=True)
    onnx.save(build(), tmp_path / "m/onnx/model.onnx")
    (tmp_path / "m/tokenizer.json").write_text(json.dumps(tokenizer()))
    (tmp_path / "text.txt").write_text("\n".join(TEXTS * 40))
    paths = [tmp_path / "m", tmp_path / "text.txt", "-o", tmp_path / "out.onnx"]
    done = run_calibd("quantize", *paths, "--report", tmp_path / "report")
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "report").read_text())["check"]["sqnr_db"] > 20

    onnx.save(builders.dense_net(), tmp_path / "m/onnx/other.onnx")
    assert "pick one with --file-name" in run_calibd("fit", *paths).stderr
    for name in ("model.onnx", "onnx/model.onnx"):
        assert "samples" in run_calibd("fit", *paths, "--file-name", name).stdout
    assert "samples" in run_calibd("fit", tmp_path / "m/onnx/model.onnx", *paths[1:]).stdout

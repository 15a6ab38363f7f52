"""A model sees text as its own loader would give it. tests/parity compares with transformers."""

import ctypes
import json
import os
import struct

import pytest
from batches import feed, port, run_tool
from builders import archive, transformer
from damage import stored
from language import folder, spelled, tokenizer

IDS, MASK, TYPES, POSITIONS = (
    port(name, [None, None], "i8")
    for name in ("input_ids", "attention_mask", "token_type_ids", "position_ids")
)
PAST = port("past_key_values.0.key", [None, 2, None, 4])
PLAIN = tokenizer(post_processor=None)
CASED = tokenizer(post_processor=None, normalizer={"type": "BertNormalizer", "lowercase": False})


def padding(length, direction="Right"):
    return {"strategy": {"Fixed": length}, "direction": direction, "pad_id": 0}


@pytest.mark.parametrize(
    ("output", "files", "joined"),
    [
        (port("logits", [None, None, 16]), {}, True),
        (port("scores", [None, None, 16]), {}, True),
        (port("logits", [None, 16]), {}, True),
        (port("logits", [None, 2]), {}, False),
        (port("last_hidden_state", [None, None, 64]), {}, False),
        (port("output", [None, None, 8]), {}, False),
        (port("logits", [None, None, 16]), {"sentence_bert_config": {}}, False),
    ],
)
def test_only_a_decoder_that_scores_tokens_gets_running_text(output, files, joined):
    model = folder(PLAIN, config={"vocab_size": 16}, **files)
    outputs = [output, port("present.0.key", [None, 2, None, None])]
    fed = feed("the cat\ndog ran", IDS, PAST, model=model, outputs=outputs)
    assert spelled(fed) == (["the cat dog ran"] if joined else ["the cat", "dog ran"])


@pytest.mark.parametrize(
    ("spec", "files"),
    [
        (PLAIN | {"padding": padding(4)}, {}),
        (PLAIN, {"tokenizer_config": {"model_input_names": ["input_ids"], "model_max_length": 4}}),
        (
            PLAIN,
            {"config": {"model_type": "siglip2", "text_config": {"max_position_embeddings": 4}}},
        ),
        (PLAIN, {"config": {"model_type": "clip_text_model", "max_position_embeddings": 4}}),
    ],
)
def test_padding_that_no_mask_hides_is_part_of_the_input(spec, files):
    model = folder(spec, **files)
    assert spelled(feed("the cat", IDS, model=model)) == ["the cat [PAD] [PAD]"]
    assert spelled(feed("the cat", IDS, model=model, text={"pad": False})) == ["the cat"]


def test_padding_that_a_mask_hides_is_left_out():
    assert spelled(feed("cat", IDS, MASK, model=folder(PLAIN | {"padding": padding(4)}))) == ["cat"]


@pytest.mark.parametrize(
    ("spec", "config", "left"),
    [
        (PLAIN, {"padding_side": "left"}, True),
        (PLAIN, {"tokenizer_class": "XLNetTokenizer"}, True),
        (PLAIN | {"padding": padding(9, "Left")}, {}, True),
        (PLAIN | {"padding": padding(9, "Left")}, {"padding_side": "right"}, False),
    ],
)
def test_the_side_of_padding(spec, config, left):
    model = folder(spec, tokenizer_config=config, special_tokens_map={"pad_token": "</s>"})
    fed = feed("the cat", IDS, MASK, POSITIONS, model=model, text={"pad": True, "length": 4})
    assert spelled(fed) == ["</s> </s> the cat" if left else "the cat </s> </s>"]
    assert fed.all("attention_mask").tolist() == [[0, 0, 1, 1] if left else [1, 1, 0, 0]]
    assert fed.all("position_ids").tolist() == [[1, 1, 0, 1] if left else [0, 1, 2, 3]]


def test_text_may_be_cut_on_the_left():
    model = folder(tokenizer_config={"truncation_side": "left", "model_max_length": 4})
    fed = feed("the " * 5000 + "dog ran", IDS, model=model)
    assert spelled(fed) == ["[CLS] dog ran [SEP]"]
    assert "only their end" in fed.notes["text_cut"]


@pytest.mark.parametrize(("stated", "length"), [(16, 16), (600, 600), (8192, 2048), (None, 32)])
def test_the_length_of_sentence_transformers(stated, length):
    model = folder(
        tokenizer(truncation={"max_length": 8}),
        tokenizer_config={"model_max_length": 32},
        sentence_bert_config={"max_seq_length": stated},
    )
    assert feed("cat " * 3000, IDS, model=model).shapes("input_ids") == [(1, length)]


def test_the_prompt_and_the_case_of_sentence_transformers():
    prompts = {"prompts": {"a": "The ", "b": "on "}, "default_prompt_name": "a"}
    model = folder(
        CASED, config_sentence_transformers=prompts, sentence_bert_config={"do_lower_case": True}
    )
    assert spelled(feed("Cat\ndog", IDS, model=model)) == ["the cat", "the dog"]
    assert spelled(feed(json.dumps([["cat", "sat"]]), IDS, model=model)) == ["the cat sat"]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"do_lower_case": True}, "the cat"),
        ({"do_lower_case": True, "tokenizer_class": "PreTrainedTokenizerFast"}, "[UNK] cat"),
        ({"tokenizer_class": "LlamaTokenizer"}, "[CLS] [UNK] cat"),
        ({"tokenizer_class": "GPTNeoXTokenizer", "add_eos_token": True}, "[UNK] cat </s>"),
        ({"tokenizer_class": "Qwen2Tokenizer", "add_eos_token": True}, "[UNK] cat"),
        ({"added_tokens_decoder": {"7": {"content": "The"}}}, "dog cat"),
    ],
)
def test_the_configuration_overrules_the_tokenizer(config, expected):
    roles = {"bos_token": {"content": "[CLS]"}, "eos_token": "</s>"}
    model = folder(CASED, tokenizer_config=config | roles)
    assert spelled(feed("The cat", IDS, model=model)) == [expected]


@pytest.mark.parametrize(
    ("pattern", "pieces"),
    [
        (r"\p{N}{1,3}+", ["a", "12345", "b"]),
        (r"\p{Han}+", ["世界", "。", "你好"]),
        (r"[^(\s|[.,])]+", ["red", ", ", "cat"]),
        (r"\d{1,3}(?=(?:\d{3})*\b)", ["12", "345", " ok"]),
        (r"x*", ["a", "xx", "é", "b"]),
    ],
)
def test_patterns_are_read_as_oniguruma_reads_them(pattern, pieces):
    spec = {
        "pre_tokenizer": {"type": "Split", "pattern": {"Regex": pattern}},
        "model": {"type": "WordLevel", "vocab": {piece: i for i, piece in enumerate(pieces)}},
    }
    fed = feed(json.dumps(["".join(pieces)]), IDS, model=folder(spec))
    assert fed.all("input_ids").tolist() == [list(range(len(pieces)))]


def test_a_vocabulary_may_hold_nul():
    vocabulary = {"\0": 0, "a": 1, "a\0": 2, "\\u0000": 3}
    model = {"type": "BPE", "vocab": vocabulary, "merges": ["a \0"], "ignore_merges": True}
    spec = {"model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    fed = feed(json.dumps(["aa \\u0000"]), IDS, model=folder(spec))
    assert fed.all("input_ids").tolist() == [[1, 1, 3]]


def test_a_fit_of_the_first_release_is_repaired_with_the_samples_that_it_had():
    model = folder(
        CASED | {"padding": padding(4, "Left")},
        tokenizer_config={"do_lower_case": True},
        config={"architectures": ["Qwen3ForCausalLM"]},
        config_sentence_transformers={"prompts": {"a": "on "}, "default_prompt_name": "a"},
    )
    ports = {"inputs": [IDS], "outputs": [port("last_hidden_state", [None, None, 8])]}
    today, _, _ = run_tool("The cat\ndog", model, **ports)
    assert [batch["input_ids"].tolist() for batch in today] == [[[0, 10, 5, 6]], [[0, 0, 10, 7]]]
    (then,), _, _ = run_tool("The cat\ndog", model, as_version_0_1=True, **ports)
    assert then["input_ids"].tolist() == [[1, 6, 7]]


def count_openings(paths, work):
    """How often each file is opened during work(), by inotify."""
    libc, opened, closed = ctypes.CDLL(None), 0x20, 0x10
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb") as events:
        # Closings are watched too, because equal events in a row are merged.
        watches = [
            libc.inotify_add_watch(events.fileno(), bytes(p), opened | closed) for p in paths
        ]
        work()
        seen = [event[:2] for event in struct.iter_unpack("iIII", events.read())]
    return [seen.count((watch, opened)) for watch in watches]


def test_a_job_reads_the_model_and_each_corpus_no_more_often_for_having_more_fits(daemon):
    files = {"model.onnx": transformer().SerializeToString(), "tokenizer.json": json.dumps(PLAIN)}
    model, corpus = daemon.upload_model(archive(files)), daemon.upload_dataset(b"cat sat\n" * 900)
    paths = [stored(daemon, owner, "upload") for owner in (model, corpus)]

    def openings(short_fits):
        calibration = daemon.create_calibration(model)
        for data in [corpus, *(b"dog ran\n" * (i + 2) for i in range(short_fits))]:
            daemon.fit(calibration, data)
        return count_openings(paths, lambda: daemon.quantize(calibration, form="static"))

    alone = openings(0)
    assert min(alone) > 0
    assert openings(6) == alone

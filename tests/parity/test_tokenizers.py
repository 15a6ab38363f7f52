"""Token ids equal those of the `tokenizers` package, for the hub's tokenizers and for each step."""

import json

import pytest
from batches import feed, port
from builders import archive
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, models, processors, trainers
from tokenizers import normalizers as normal
from tokenizers import pre_tokenizers as pre
from varied_text import varied_lines

LINES = list(varied_lines(1000))
INPUTS = [port(name, [None, None], "i8") for name in ("input_ids", "token_type_ids")]
HUB = [
    "google-bert/bert-base-cased",
    "google-bert/bert-base-uncased",
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
    "openai/whisper-tiny",
    "sentence-transformers/all-mpnet-base-v2",
]


def assert_same(text, samples, length=4096):
    """`text` is a tokenizer.json, and a sample is a text or a pair."""
    oracle = Tokenizer.from_str(text)
    oracle.no_padding()
    oracle.enable_truncation(length)
    data = "".join(json.dumps({"text": sample}) + "\n" for sample in samples)
    model = archive({"tokenizer.json": text})
    batches = feed(data, *INPUTS, model=model, text={"length": length, "pad": False}).batches
    differing = [
        (sample, batch["input_ids"][0].tolist(), expected.ids)
        for sample, batch, expected in zip(
            samples, batches, oracle.encode_batch(samples), strict=True
        )
        if expected.ids  # calibd gives an empty text one token of padding
        and [expected.ids, expected.type_ids] != [array[0].tolist() for array in batch.values()]
    ]
    assert not differing, f"{len(differing)} differ, such as {differing[0]}"


def download(name):
    with open(hf_hub_download(name, "tokenizer.json"), encoding="utf-8") as file:
        return file.read()


@pytest.mark.parametrize("name", HUB)
def test_a_thousand_lines(name):
    assert_same(download(name), LINES)


@pytest.mark.parametrize("name", HUB)
def test_pairs_and_long_texts_are_cut_alike(name):
    pairs = list(zip(LINES[:200], LINES[200:400], strict=True))
    assert_same(download(name), [*pairs, *LINES[:200], " ".join(LINES)], length=31)


LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATTERNS = [r"\p{N}{1,3}+", r"\p{Han}+", r" ?[^(\s|[.,!?…。])]+", r"\d(?=(?:\d{3})*\b)", r"\w*|^\h"]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
STEPS = {
    "as Llama 2": (
        normal.Sequence([normal.Prepend("▁"), normal.Replace(" ", "▁")]),
        None,
        models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True),
    ),
    "as Mistral": (
        None,
        pre.Metaspace(prepend_scheme="first", split=False),
        models.BPE(unk_token="<unk>", fuse_unk=True),
    ),
    "as Llama 3 and Qwen": (
        normal.NFC(),
        pre.Sequence(
            [pre.Split(Regex(LLAMA_3), "isolated"), pre.ByteLevel(False, use_regex=False)]
        ),
        models.BPE(ignore_merges=True),
    ),
    "as CLIP": (
        normal.Sequence([normal.NFC(), normal.Replace(Regex(r"\s+"), " "), normal.Lowercase()]),
        pre.Sequence(
            [
                pre.Split(Regex(r"[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"), "removed", invert=True),
                pre.ByteLevel(False),
            ]
        ),
        models.BPE(unk_token="<unk>", end_of_word_suffix="</w>"),
    ),
    "as ALBERT": (
        normal.Sequence([normal.NFKD(), normal.StripAccents(), normal.Strip()]),
        pre.Metaspace(),
        models.Unigram(),
    ),
    **{
        pattern: (None, pre.Split(Regex(pattern), "isolated"), models.BPE(unk_token="<unk>"))
        for pattern in PATTERNS
    },
    "a space first": (normal.NFKC(), pre.ByteLevel(True), models.BPE()),
    "whole words": (normal.NFD(), pre.Whitespace(), models.WordLevel(unk_token="<unk>")),
    "digits": (None, pre.Sequence([pre.Digits(), pre.CharDelimiterSplit(" ")]), models.BPE()),
    **{name: (None, pre.Punctuation(name), models.BPE(unk_token="<unk>")) for name in BEHAVIORS},
}


@pytest.mark.parametrize("case", STEPS)
def test_each_step(case):
    normalizer, pre_tokenizer, model = STEPS[case]
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    settings = {"vocab_size": 900, "special_tokens": ["<unk>", "<s>", "</s>"]}
    if isinstance(model, models.Unigram):
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **settings)
    elif isinstance(model, models.WordLevel):
        trainer = trainers.WordLevelTrainer(**settings)
    else:
        suffix = {"end_of_word_suffix": "</w>"} if model.end_of_word_suffix else {}
        trainer = trainers.BpeTrainer(**settings, **suffix)
    tokenizer.train_from_iterator(varied_lines(200, seed=1), trainer)
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    spec = json.loads(tokenizer.to_str())
    if spec["model"].get("byte_fallback"):
        vocab = spec["model"]["vocab"]
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_tokens(
        [AddedToken("fox", single_word=True), AddedToken("[MASK]", lstrip=True, rstrip=True)]
    )
    assert_same(tokenizer.to_str(), LINES)

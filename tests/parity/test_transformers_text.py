"""Inputs equal those that transformers makes from a folder, whatever its configuration changes."""

import json
from pathlib import Path

import pytest
from batches import feed, port
from builders import archive
from transformers import AutoTokenizer
from varied_text import varied_lines

LINES = list(varied_lines(100))
INPUTS = [port(name, [None, 24], "i8") for name in ("input_ids", "attention_mask")]
LLAMA = {"tokenizer_class": "LlamaTokenizerFast", "pad_token": "<|endoftext|>"}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("google-bert/bert-base-cased", {"do_lower_case": True, "strip_accents": False}),
        ("google-bert/bert-base-uncased", {"tokenize_chinese_chars": False}),
        ("google-bert/bert-base-uncased", {"padding_side": "left", "truncation_side": "left"}),
        ("FacebookAI/roberta-base", {"add_prefix_space": True}),
        ("openai-community/gpt2", LLAMA | {"add_eos_token": True, "add_prefix_space": None}),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", {}),
    ],
)
def test_a_changed_configuration(tmp_path, name, changes):
    AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path)
    config = tmp_path / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    loader = AutoTokenizer.from_pretrained(tmp_path)
    expected = loader(LINES, padding="max_length", truncation=True, max_length=24)
    model = archive({path.name: path.read_bytes() for path in Path(tmp_path).glob("*.json")})
    fed = feed(json.dumps(LINES), *INPUTS, model=model)
    for input_name in ("input_ids", "attention_mask"):
        assert fed.all(input_name).tolist() == expected[input_name]

"""Runs the examples of docs/python.md, each with the names and files that it takes as given."""

import re

import builders
import calibd
import datasets
import numpy as np
import onnx
import pytest
from harness import ROOT
from test_qat import LOADER, Net

EXAMPLES = re.findall(
    r"^```python\n(.*?)^```", (ROOT / "docs/python.md").read_text(), re.MULTILINE | re.DOTALL
)


def tokenizer(text):
    ids = [len(word) for word in text.split()]
    return {"input_ids": ids, "attention_mask": [1] * len(ids)}


@pytest.mark.parametrize("example", EXAMPLES, ids=range(1, len(EXAMPLES) + 1))
def test_the_example_works(example, start_daemon, tmp_path, monkeypatch):
    daemon = start_daemon()
    monkeypatch.setenv("CALIBD_URL", daemon.url)
    monkeypatch.chdir(tmp_path)
    model = builders.conv_net()
    onnx.save(model, "model.onnx")
    for seed, name in enumerate(("data", "more")):
        np.savez(name, **builders.samples(model, 16, seed))
    given = {
        "calibd": calibd,
        "module": Net(),
        "loader": LOADER,
        "calibration": calibd.Client().create_calibration(builders.transformer()),
        "dataset": datasets.Dataset.from_dict({"sentence": ["a few words", "two more"] * 200}),
        "tokenizer": tokenizer,
    }
    exec(example, given)
    jobs = daemon.get("/v1/jobs").json["items"]
    assert {job["state"] for job in jobs} == {"succeeded"}
    for name in re.findall(r'"(\w+\.\w+\.onnx)"', example):
        onnx.checker.check_model(name, full_check=True)

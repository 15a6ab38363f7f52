"""Runs the examples of docs/python.md, with the files, `module` and `loader` of its reader."""

import re

import builders
import numpy as np
import onnx
import pytest
from harness import ROOT
from test_qat import LOADER, Net

EXAMPLES = re.findall(
    r"^```python\n(.*?)^```", (ROOT / "docs/python.md").read_text(), re.MULTILINE | re.DOTALL
)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(1, len(EXAMPLES) + 1))
def test_the_example_works(example, start_daemon, tmp_path, monkeypatch):
    daemon = start_daemon()
    monkeypatch.setenv("CALIBD_URL", daemon.url)
    monkeypatch.chdir(tmp_path)
    model = builders.conv_net()
    onnx.save(model, "model.onnx")
    for seed, name in enumerate(("data", "more")):
        np.savez(name, **builders.samples(model, 16, seed))
    exec(example, {"module": Net(), "loader": LOADER})
    jobs = daemon.get("/v1/jobs").json["items"]
    assert {job["state"] for job in jobs} == {"succeeded"}
    for name in re.findall(r'"(\w+\.\w+\.onnx)"', example):
        onnx.checker.check_model(name, full_check=True)

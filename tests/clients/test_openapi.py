"""Schemathesis against a real daemon, with resources of each kind there for it to find."""

import os
import subprocess
import sys
from pathlib import Path

import builders
import openapi_spec_validator


def test_the_document_is_valid(daemon):
    openapi_spec_validator.validate(daemon.get("/openapi.json").json)


def test_schemathesis_finds_nothing(start_daemon, tmp_path):
    daemon = start_daemon()
    model = builders.dense_net()
    dataset = daemon.upload_dataset(builders.samples(model))
    job = daemon.quantize(daemon.calibrate(model, dataset)).job
    daemon.evaluate(job=job["id"], dataset=dataset, sensitivity=True)
    command = [
        Path(sys.executable).with_name("schemathesis"),
        *("--config-file", Path(__file__).with_name("schemathesis.toml")),
        *("run", f"{daemon.url}/openapi.json", "--checks", "all", "--seed", "1"),
        *("--max-examples", os.environ.get("EXAMPLES", "5"), "--no-color"),
    ]
    variables = os.environ | {
        "CALIBRATION": job["calibration"],
        "SPARE_CALIBRATION": daemon.calibrate(model),
    }
    assert subprocess.run(command, cwd=tmp_path, env=variables, check=False).returncode == 0

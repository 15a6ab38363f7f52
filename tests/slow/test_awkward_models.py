"""Every case in the folder AWKWARD_MODELS, scored by that folder's own judge."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import run_calibd

FOLDER = Path(os.environ["AWKWARD_MODELS"])
CASES = sorted(path.parent.name for path in FOLDER.glob("*/case.json"))
assert CASES, f"{FOLDER} holds no cases; set AWKWARD_MODELS"

SETTINGS = {
    "default": ("{}", ["--native-kernels", "--slack-db", "6"]),
    "vnni": ('{"target": "vnni"}', []),
}
RUNS = [(case, setting) for case in CASES for setting in SETTINGS]
RUNS.remove(("kernel-saturation", "vnni"))  # eight-bit weights are what saturates


@pytest.mark.parametrize(("case", "setting"), RUNS)
def test_case(daemon, tmp_path, case, setting):
    folder, output = FOLDER / case, tmp_path / "quantized.onnx"
    recipe, flags = SETTINGS[setting]
    inputs = [folder / "model.onnx", *sorted(folder.glob("calib*.npz"))]
    made = run_calibd("quantize", *inputs, "-o", output, "--recipe", recipe, "--url", daemon.url)
    command = [sys.executable, FOLDER / "judge.py", folder, output, *flags]
    judged = subprocess.run(command, capture_output=True, text=True, check=False)
    print(case, setting, *judged.stdout.split())
    assert judged.returncode == 0, judged.stdout + judged.stderr + made.stderr
    assert (made.returncode == 0) == output.exists()

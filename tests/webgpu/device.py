"""ONNX Runtime's WebGPU provider, which computes float16 as float16."""

import json
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

import onnx
import onnxruntime as ort
import onnxruntime_ep_webgpu as plugin

LIBRARY, NAME = plugin.get_library_path(), plugin.get_ep_name()
PRODUCTS = {"Conv", "FusedConv", "FusedMatMul", "Gemm", "MatMul", "MatMulNBits"}


@cache
def devices():
    ort.set_default_logger_severity(4)
    ort.register_execution_provider_library("webgpu", LIBRARY)
    return [device for device in ort.get_ep_devices() if device.ep_name == NAME][:1]


def load(model, options=None):
    """Takes a model, its bytes or its path."""
    options = options or ort.SessionOptions()
    options.add_provider_for_devices(devices(), {})
    content = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = ort.InferenceSession(content, options)
    session.disable_fallback()
    return session


def run(model, arrays):
    """The outputs, and how often each operator ran. Products also count under their type."""
    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = load(model, options)
        outputs = session.run(None, arrays)
        events = json.loads(Path(session.end_profiling()).read_text())
    ran = Counter()
    for node in (event["args"] for event in events if event["name"].endswith("_kernel_time")):
        ran[node["op_name"]] += 1
        if node["op_name"] in PRODUCTS:
            ran[next(iter(node["input_type_shape"][0]))] += 1
    return outputs, ran

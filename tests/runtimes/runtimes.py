"""Runs a model in the runtimes where calibd's results are deployed. Each gives outputs by name."""

import functools
import json
import os
import tempfile
from pathlib import Path

import onnx
import onnxruntime as ort
import onnxruntime_qnn as qnn

os.environ["CI"] = "true"  # turns off OpenVINO's telemetry

import openvino

WITHOUT_VNNI = os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2"
QNN_FLOAT_TYPES = {0x216, 0x232}
SOC_WITH_FLOAT16 = "57"  # Snapdragon 8 Gen 3


def serialized(model):
    return model if isinstance(model, bytes) else model.SerializeToString()


def run_openvino(model, arrays, exact_activations=False):
    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    # OpenVINO rounds float activations only with VNNI, but does not see that oneDNN may not use it.
    if exact_activations or WITHOUT_VNNI:
        settings["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(serialized(model))
        compiled = core.compile_model(Path(folder, "model.onnx"), "CPU", settings)
    names = [port.name for port in onnx.load_from_string(serialized(model)).graph.output]
    return dict(zip(names, compiled(arrays).to_tuple(), strict=True))


@functools.cache
def qnn_devices():
    ort.set_default_logger_severity(4)
    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]


class Qnn:
    """A model in Qualcomm's simulator of the NPU, with its dimensions fixed to those of `arrays`.

    `cpu_operators` are the types of the nodes that the NPU did not take, and `float_operators` of
    those that it runs in floating point. The default chip, unlike newer ones, has no float16.
    """

    def __init__(self, model, arrays, **settings):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        for port in onnx.load_from_string(serialized(model)).graph.input:
            for axis, dim in enumerate(port.type.tensor_type.shape.dim):
                if dim.dim_param and port.name in arrays:
                    size = arrays[port.name].shape[axis]
                    options.add_free_dimension_override_by_name(dim.dim_param, size)
        with tempfile.TemporaryDirectory() as folder:
            settings |= {
                "backend_path": qnn.get_qnn_htp_path(),
                "offload_graph_io_quantization": "0",
                "dump_json_qnn_graph": "1",
                "json_qnn_graph_dir": folder,
            }
            options.add_provider_for_devices(qnn_devices(), settings)
            self.session = ort.InferenceSession(serialized(model), options, enable_fallback=False)
            dumps = [json.loads(path.read_bytes()) for path in Path(folder).glob("*.json")]
        parts = self.session.get_provider_graph_assignment_info()
        on_cpu = [part for part in parts if part.ep_name != qnn.EP_NAME]
        self.cpu_operators = [node.op_type for part in on_cpu for node in part.get_nodes()]
        graphs = [dump["graph"] for dump in dumps if "graph" in dump]
        self.float_operators = [kind for graph in graphs for kind in float_operators(graph)]

    def run(self, arrays):
        names = [output.name for output in self.session.get_outputs()]
        outputs = self.session.run(None, arrays)  # one may be a view of an input
        return {name: output.copy() for name, output in zip(names, outputs, strict=True)}


def float_operators(graph):
    for node in graph["nodes"].values():
        types = {graph["tensors"][name]["data_type"] for name in node["input_names"]}
        if types & QNN_FLOAT_TYPES and node["type"] not in ("Quantize", "Cast"):
            yield node["type"]

"""Runs onnxruntime's quantizer and NNCF, each as its documentation advises.

`feeds` is a list of feed dictionaries, one per batch. Models are paths.
"""

import copy
import logging
import os
import tempfile
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization import quant_utils, registry
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer

os.environ.setdefault("NNCF_CI", "1")  # turns off NNCF's usage telemetry

METHODS = {
    "minmax": quantization.CalibrationMethod.MinMax,
    "percentile": quantization.CalibrationMethod.Percentile,
    "entropy": quantization.CalibrationMethod.Entropy,
}
ALL_OPERATORS = sorted({*registry.QLinearOpsRegistry, *registry.QDQRegistry})
MATRIX_OPERATORS = ["Conv", "Gemm", "MatMul"]
# name: (words for a table, the operators to quantize, extra_options)
SCOPES = {
    "": ("", ALL_OPERATORS, {}),
    "-matrices": (", matrices only", MATRIX_OPERATORS, {}),
    "-inputs": (
        ", matrix inputs only",
        MATRIX_OPERATORS,
        {"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
    ),
}
ACTIVATION_TYPE, WEIGHT_TYPE = quantization.QuantType.QUInt8, quantization.QuantType.QInt8
CHUNK_BYTES = 2 << 30


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = feeds
        self.remaining = iter(feeds)

    def __len__(self):
        return len(self.feeds)

    def get_next(self):
        return next(self.remaining, None)

    def set_range(self, start_index, end_index):
        self.remaining = iter(self.feeds[start_index:end_index])


def load_for_per_channel(path):
    """Per-channel scales need opset 13, and neither peer raises the opset for them."""
    model = onnx.load(path)
    opset = next(item.version for item in model.opset_import if item.domain in ("", "ai.onnx"))
    return onnx.version_converter.convert_version(model, 17) if opset < 13 else model


def ort_preprocess(model, output):
    onnx.save(load_for_per_channel(model), output)
    try:
        quantization.quant_pre_process(output, output, auto_merge=True)
    except Exception:  # symbolic shape inference raises bare Exception on shapes it cannot follow
        quantization.quant_pre_process(output, output, skip_symbolic_shape=True)


def ort_quantize_static(preprocessed, feeds, output, method, chunk=None, **settings):
    """The public one-call interface. `chunk` must divide the number of feeds."""
    options = settings.pop("extra_options", {})
    quantization.quantize_static(
        preprocessed,
        output,
        Reader(feeds),
        calibrate_method=METHODS[method],
        per_channel=True,
        activation_type=ACTIVATION_TYPE,
        weight_type=WEIGHT_TYPE,
        extra_options={"CalibStridedMinMax": chunk, **options},
        **settings,
    )


def ort_quantize_dynamic(model, output, reduce_range):
    """With a scale for each channel. It needs no newer opset, but needs Constant nodes folded."""
    quantization.quant_pre_process(model, output, skip_symbolic_shape=True)
    try:
        quantization.quantize_dynamic(output, output, per_channel=True, reduce_range=reduce_range)
    except ValueError:  # a weight that only the fuller preparation folds
        ort_preprocess(model, output)
        quantization.quantize_dynamic(output, output, per_channel=True, reduce_range=reduce_range)


def ort_calibrate(preprocessed, feeds, method, operators):
    """The first half of quantize_static, which has no way to ask for 2,048 entropy bins.

    Chunks are as large as memory allows. A later chunk with a wider range adds bins in proportion,
    and the entropy search is quadratic in them, so small chunks can make it run for hours.
    """
    with tempfile.TemporaryDirectory() as folder:
        calibrator = quantization.create_calibrator(
            Path(preprocessed),
            operators,
            augmented_model_path=f"{folder}/augmented.onnx",
            calibrate_method=METHODS[method],
            extra_options={"num_bins": 2048},
        )
        batch_bytes = sum(array.nbytes for array in calibrator.infer_session.run(None, feeds[0]))
        chunk = max(1, CHUNK_BYTES // batch_bytes)
        for start in range(0, len(feeds), chunk):
            calibrator.collect_data(Reader(feeds[start : start + chunk]))
        return calibrator.compute_data()


def ort_write(preprocessed, ranges, output, operators, reduce_range, options):
    """The second half of quantize_static."""
    quantizer = QDQQuantizer(
        quant_utils.load_model_with_shape_infer(Path(preprocessed)),
        per_channel=True,
        reduce_range=reduce_range,
        weight_qType=WEIGHT_TYPE,
        activation_qType=ACTIVATION_TYPE,
        tensors_range=copy.deepcopy(ranges),
        nodes_to_quantize=[],
        nodes_to_exclude=[],
        op_types_to_quantize=operators,
        extra_options=options,
    )
    quantizer.quantize_model()
    quantizer.model.save_model_to_file(str(output))


def import_nncf():
    """Importing takes seconds, so call this once before timing."""
    import nncf
    from nncf.common.utils.backend import get_backend

    get_backend(onnx.ModelProto())  # imports PyTorch, where installed, to rule it out
    nncf.set_log_level(logging.ERROR)
    return nncf


def nncf_quantize(model, feeds, output, transformer=False, **settings):
    nncf = import_nncf()
    quantized = nncf.quantize(
        load_for_per_channel(model),
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        model_type=nncf.ModelType.TRANSFORMER if transformer else None,
        **settings,
    )
    onnx.save(quantized, output)

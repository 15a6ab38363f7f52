"""Client of calibd, the daemon that calibrates and quantizes ONNX models.

import calibd

calibd.quantize("model.onnx", samples).save("model.int8.onnx")
"""

from calibd._client import Calibration, Client, evaluate, quantize
from calibd._errors import CalibdError, CalibdWarning
from calibd._models import pack_model
from calibd._results import Evaluation, QParams, Quantized, Ranges

__all__ = [
    "CalibdError",
    "CalibdWarning",
    "Calibration",
    "Client",
    "Evaluation",
    "QParams",
    "Quantized",
    "Ranges",
    "evaluate",
    "pack_model",
    "quantize",
]

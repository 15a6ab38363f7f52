"""Raw activations from stock ONNX Runtime, to hold calibd's statistics against."""

import builders
import numpy as np
import onnx


def raw_activations(model, arrays, names):
    """{name: array}, with all samples run as one batch."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    known = {port.name for port in model.graph.output} | set(arrays)
    exposed.graph.output.extend(builders.info(name, None) for name in names if name not in known)
    found = builders.run(exposed, arrays) | arrays
    return {name: found[name] for name in names}


def squared_error(values, low, high, symmetric):
    """Of 8-bit quantization over a range."""
    values = values.astype(np.float64).ravel()
    low, high = min(low, 0), max(high, 0)
    if symmetric and values.min() < 0:
        scale, least = max(-low, high) / 127, -128
    else:
        low = 0 if symmetric else low
        scale = (high - low) / 255
        least = round(low / scale)
    return np.mean((np.clip(np.round(values / scale), least, least + 255) * scale - values) ** 2)

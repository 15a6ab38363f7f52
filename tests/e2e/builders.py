"""Tiny seeded ONNX models and their data.

g = Graph()
x = g.input("x", ["N", 8])
model = g.model({g.dense(g.op("Relu", g.dense(x, 8, 16)), 16, 4, out="y"): ["N", 4]})
"""

import copy
import io
import tarfile
import zipfile
from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper


def info(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


class Graph:
    """Nodes are named conv1, relu1, ... and their outputs conv1_out, unless told otherwise."""

    def __init__(self, seed=0, opset=13, dtype=np.float32):
        self.rng = np.random.default_rng(seed)
        self.opset, self.dtype = opset, dtype
        self.nodes, self.inputs, self.initializers = [], [], []
        self.counts = Counter()

    def nested(self):
        """A builder for a subgraph, whose names do not clash with this one's."""
        inner = Graph(opset=self.opset, dtype=self.dtype)
        inner.rng, inner.counts = self.rng, self.counts
        return inner

    def fresh(self, stem):
        self.counts[stem] += 1
        return f"{stem}{self.counts[stem]}"

    def input(self, name, shape, dtype=None):
        self.inputs.append(info(name, shape, dtype or self.dtype))
        return name

    def const(self, value, name=None):
        """An initializer. Python floats take the graph's type."""
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(self.dtype)
        self.initializers.append(numpy_helper.from_array(array, name or self.fresh("const")))
        return self.initializers[-1].name

    def weight(self, *shape, scale=1.0, name=None):
        return self.const(self.rng.standard_normal(shape) * scale, name or self.fresh("weight"))

    def op(self, op_type, *inputs, name=None, out=None, **attributes):
        """Inputs that are not names become initializers. `out` may be a list."""
        name = self.fresh(op_type.lower()) if name is None else name
        out = out or f"{name}_out"
        names = [value if isinstance(value, str) else self.const(value) for value in inputs]
        outputs = [out] if isinstance(out, str) else out
        self.nodes.append(helper.make_node(op_type, names, outputs, name, **attributes))
        return out

    def conv(self, x, channels_in, channels_out, kernel=3, group=1, bias=True, **options):
        fan_in = channels_in // group * kernel**2
        shape = (channels_out, channels_in // group, kernel, kernel)
        inputs = [x, self.weight(*shape, scale=(2 / fan_in) ** 0.5)]
        inputs += [self.weight(channels_out, scale=0.1)] if bias else []
        options.setdefault("pads", [kernel // 2] * 4)
        return self.op("Conv", *inputs, group=group, kernel_shape=[kernel] * 2, **options)

    def batch_norm(self, x, channels, **options):
        gain, variance = self.rng.uniform(0.5, 1.5, (2, channels))
        shift, mean = self.rng.standard_normal((2, channels)) * 0.1
        return self.op("BatchNormalization", x, gain, shift, mean, variance, **options)

    def dense(self, x, size_in, size_out, **options):
        """A Gemm, as torch exports Linear on two axes."""
        weight = self.weight(size_out, size_in, scale=size_in**-0.5)
        return self.op("Gemm", x, weight, self.weight(size_out, scale=0.1), transB=1, **options)

    def linear(self, x, size_in, size_out, name=None, out=None):
        """A MatMul and an Add, as torch exports Linear on more axes."""
        product = self.op(
            "MatMul", x, self.weight(size_in, size_out, scale=size_in**-0.5), name=name
        )
        return self.op("Add", product, self.weight(size_out, scale=0.1), out=out)

    def layer_norm(self, x, size):
        """One operator from opset 17, spelled out before."""
        gain, shift = self.rng.uniform(0.5, 1.5, size), self.weight(size, scale=0.1)
        if self.opset >= 17:
            return self.op("LayerNormalization", x, gain, shift)
        centred = self.op("Sub", x, self.op("ReduceMean", x, axes=[-1]))
        variance = self.op("ReduceMean", self.op("Pow", centred, 2.0), axes=[-1])
        unit = self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, 1e-5)))
        return self.op("Add", self.op("Mul", unit, gain), shift)

    def gelu(self, x):
        gate = self.op("Add", self.op("Erf", self.op("Div", x, 2**0.5)), 1.0)
        return self.op("Mul", self.op("Mul", x, gate), 0.5)

    def graph(self, outputs):
        """`outputs` maps each name to its shape, or to (shape, dtype)."""
        declared = [
            info(name, *(kind if isinstance(kind, tuple) else (kind, self.dtype)))
            for name, kind in outputs.items()
        ]
        name = self.fresh("graph")
        return helper.make_graph(self.nodes, name, self.inputs, declared, self.initializers)

    def model(self, outputs, domains=(), **fields):
        imports = [helper.make_opsetid("", self.opset)]
        fields.setdefault("ir_version", max(helper.find_min_ir_version_for(imports), 8))
        imports += [helper.make_opsetid(domain, 1) for domain in domains]
        return helper.make_model(self.graph(outputs), opset_imports=imports, **fields)


def dense_net(seed=0, sizes=(16, 32, 10), batch="N", **options):
    """`input` [N, 16] to `logits` [N, 10] through gemm1, relu1 and gemm2."""
    g = Graph(seed, **options)
    x = g.input("input", [batch, sizes[0]])
    for size_in, size_out in zip(sizes[:-2], sizes[1:-1], strict=True):
        x = g.op("Relu", g.dense(x, size_in, size_out))
    return g.model({g.dense(x, *sizes[-2:], out="logits"): [batch, sizes[-1]]})


def conv_net(seed=0, size=16, batch="N", width=8, **options):
    """`input` [N, 3, 16, 16] to `logits` [N, 10]: BatchNorm, a residual, a pool and a Concat."""
    g = Graph(seed, **options)
    x = g.input("input", [batch, 3, size, size])
    stem = g.op("Relu", g.batch_norm(g.conv(x, 3, width, bias=False), width))
    inner = g.op("Relu", g.batch_norm(g.conv(stem, width, width), width))
    joined = g.op("Relu", g.op("Add", g.conv(inner, width, width), stem))
    pooled = g.op("MaxPool", joined, kernel_shape=[2, 2], strides=[2, 2])
    branches = [g.op("Relu", g.conv(pooled, width, width, kernel)) for kernel in (1, 3)]
    mixed = g.op("Relu", g.conv(g.op("Concat", *branches, axis=1), 2 * width, 2 * width))
    features = g.op("Flatten", g.op("GlobalAveragePool", mixed))
    return g.model({g.dense(features, 2 * width, 10, out="logits"): [batch, 10]})


def transformer(seed=0, width=32, heads=2, vocabulary=50, **options):
    """int64 `input_ids` and `attention_mask` [N, T] to `hidden` [N, T, 32]: one BERT block."""
    g = Graph(seed, **options)
    ids, mask = (g.input(name, ["N", "T"], np.int64) for name in ("input_ids", "attention_mask"))
    x = g.layer_norm(g.op("Gather", g.weight(vocabulary, width, name="embedding"), ids), width)

    def split(name, order):
        parts = g.op("Reshape", g.linear(x, width, width, name), [0, 0, heads, width // heads])
        return g.op("Transpose", parts, perm=order)

    query, key = split("query", [0, 2, 1, 3]), split("key", [0, 2, 3, 1])
    scores = g.op("Div", g.op("MatMul", query, key, name="scores"), (width // heads) ** 0.5)
    kept = g.op(
        "Cast",
        g.op("Reshape", mask, [0, 1, 1, -1]),
        to=info("", [], g.dtype).type.tensor_type.elem_type,
    )
    penalty = g.op("Mul", g.op("Sub", 1.0, kept), float(np.finfo(g.dtype).min))
    attention = g.op("Softmax", g.op("Add", scores, penalty), axis=3)
    context = g.op("MatMul", attention, split("value", [0, 2, 1, 3]), name="context")
    merged = g.op("Reshape", g.op("Transpose", context, perm=[0, 2, 1, 3]), [0, 0, width])
    x = g.layer_norm(g.op("Add", g.linear(merged, width, width, "project"), x), width)
    wide = g.gelu(g.linear(x, width, 2 * width, "expand"))
    hidden = g.op("Add", g.linear(wide, 2 * width, width, "reduce"), x, out="hidden")
    return g.model({hidden: ["N", "T", width]})


def samples(model, count=32, seed=1, free=8):
    """Arrays for every input: normal floats, token ids, or a padding mask if so named."""
    rng = np.random.default_rng(seed)
    stored = {tensor.name for tensor in model.graph.initializer}
    arrays = {}
    for port in (port for port in model.graph.input if port.name not in stored):
        tensor = port.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [count] + [dim.dim_value or free for dim in tensor.shape.dim[1:]]
        if "mask" in port.name:
            values = np.arange(shape[-1]) < rng.integers(2, shape[-1] + 1, [*shape[:-1], 1])
        else:
            values = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 50, shape)
        arrays[port.name] = values.astype(dtype)
    return arrays


def npz(arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def archive(files, kind="zip"):
    """A zip or a tar of {name: bytes}."""
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as bundle:
            for name, content in files.items():
                bundle.writestr(name, content)
    else:
        with tarfile.open(fileobj=buffer, mode="w") as bundle:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                bundle.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def run(model, arrays, fused=True):
    """Outputs by name from stock ONNX Runtime. Unfused, QDQ runs in float and cannot saturate."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not fused:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.add_session_config_entry(
            "optimization.disable_specified_optimizers", "WeightBiasQuantization"
        )
    content = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = ort.InferenceSession(content, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    # An input that is also an output comes back as a view, which does not keep the input alive.
    return dict(zip(names, copy.deepcopy(session.run(None, arrays)), strict=True))


def sqnr_db(expected, actual):
    signal = np.asarray(expected, np.float64)
    return 10 * np.log10(np.sum(signal**2) / max(np.sum((signal - actual) ** 2), 1e-300))
